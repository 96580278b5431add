"""The Python client of Nightschool.

>>> fruit = Client("http://127.0.0.1:8000", key).classifier("fruit")
>>> fruit.teach(["a.jpg", "b.jpg"], label="apple")
>>> fruit.predict("new.jpg").label
"""

from nightschool.classifier import Classifier
from nightschool.client import Client
from nightschool.errors import BadInput, NightschoolError, Refused, SomeFailed

__all__ = ["BadInput", "Classifier", "Client", "NightschoolError", "Refused", "SomeFailed"]
