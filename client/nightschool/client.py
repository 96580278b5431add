"""One server: its classifiers, nights, keys and webhooks."""

from typing import Any, Self

from nightschool.classifier import Classifier
from nightschool.connection import PATIENCE_SECONDS, Connection, given, segment
from nightschool.errors import NightschoolError
from nightschool.replies import CreatedKey, CreatedWebhook, Delivery, Key, Night, Rights, Summary, Webhook


class Client:
    """Without a `url` or a `key`, it finds them as the commands do. A 503 is tried again for `patience` seconds."""

    def __init__(self, url: str | None = None, key: str | None = None, *, patience: float = PATIENCE_SECONDS) -> None:
        self.connection = Connection(url, key, patience=patience)

    def __repr__(self) -> str:
        return f"Client({self.connection.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.http.close()

    def classifier(self, name: str) -> Classifier:
        """This makes no request. With an admin key, teaching creates the classifier if it does not exist."""
        return Classifier(self.connection, name)

    def create_classifier(self, name: str, **settings: Any) -> Classifier:
        self.connection.call("POST", "/classifiers", json={"name": name, **settings})
        return self.classifier(name)

    def classifiers(self) -> list[Summary]:
        return list(map(Summary.of, self.connection.items("/classifiers")))

    def night(self, night_id: str) -> Night:
        return Night.of(self.connection.call("GET", f"/admin/nights/{segment(night_id)}"))

    def wait_for_night(self, night_id: str) -> Night:
        return Night.of(self.connection.wait_for_night(night_id))

    def cancel_night(self, night_id: str) -> Night:
        return Night.of(self.connection.call("DELETE", f"/admin/nights/{segment(night_id)}"))

    def rights(self) -> Rights:
        """Return what this client's key may do."""
        return Rights.of(self.connection.call("GET", "/key"))

    def create_key(
        self,
        scope: str,
        *,
        name: str | None = None,
        classifiers: list[str] | None = None,
        neighbor_details: bool = False,
    ) -> CreatedKey:
        """Its `key` cannot be shown again."""
        wanted = given(scope=scope, name=name, classifiers=classifiers, neighbor_details=neighbor_details)
        return CreatedKey.of(self.connection.call("POST", "/admin/keys", json=wanted))

    def keys(self) -> list[Key]:
        return list(map(Key.of, self.connection.items("/admin/keys")))

    def change_key(self, key_id: str, **changes: Any) -> Key:
        """Set `name` or `neighbor_details`."""
        return Key.of(self.connection.call("PATCH", f"/admin/keys/{segment(key_id)}", json=changes))

    def revoke_key(self, key_id: str) -> None:
        self.connection.call("DELETE", f"/admin/keys/{segment(key_id)}")

    def create_webhook(
        self, url: str, *, events: list[str] | None = None, classifiers: list[str] | None = None
    ) -> CreatedWebhook:
        """Its `secret` cannot be shown again."""
        wanted = given(url=url, events=events, classifiers=classifiers)
        return CreatedWebhook.of(self.connection.call("POST", "/admin/webhooks", json=wanted))

    def webhooks(self) -> list[Webhook]:
        return list(map(Webhook.of, self.connection.items("/admin/webhooks")))

    def try_webhook(self, webhook_id: str) -> Delivery:
        return Delivery.of(self.connection.call("POST", f"/admin/webhooks/{segment(webhook_id)}/trial"))

    def deliveries(self, webhook_id: str) -> list[Delivery]:
        return list(map(Delivery.of, self.connection.items(f"/admin/webhooks/{segment(webhook_id)}/deliveries")))

    def delete_webhook(self, webhook_id: str) -> None:
        self.connection.call("DELETE", f"/admin/webhooks/{segment(webhook_id)}")

    def is_running(self) -> bool:
        return self._is_well("/healthz")

    def is_ready(self) -> bool:
        """Tell whether its database also accepts writes."""
        return self._is_well("/readyz")

    def _is_well(self, path: str) -> bool:
        try:
            return self.connection.request_once("GET", path).is_success
        except NightschoolError:
            return False

    def metrics(self) -> str:
        """In the text format of Prometheus."""
        return self.connection.request("GET", "/metrics", under="").text
