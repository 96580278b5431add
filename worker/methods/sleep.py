"""Sleep (Kishimoto and Yamauchi, "Lifelong Learning Needs Sleep", ICPRAM 2025), for each kind of network."""

from app.learning.networks.network import Network
from app.learning.networks.pretrained import PretrainedNetwork
from app.learning.recipes import PixelsOptions, SleepOptions
from worker.methods.contract import Candidate, Lessons, Run
from worker.methods.sleep_pixels import sleep_pixels
from worker.methods.sleep_pretrained import sleep_pretrained


def sleep(network: Network, lessons: Lessons, options: SleepOptions | PixelsOptions, run: Run) -> Candidate:
    """Train `network`, which is the night's own copy."""
    if isinstance(options, PixelsOptions):
        return sleep_pixels(network, lessons, options, run)
    assert isinstance(network, PretrainedNetwork)
    return sleep_pretrained(network, lessons, options, run)
