"""The errors of the lowest layer. The type says whose fault it is, and whether a retry can help."""


class HeadraceError(Exception):
    """Something that stops an ingest until a person acts. The text names the cause and the remedy."""


class ConfigError(HeadraceError):
    """A wrong URL, option, name or credential."""


class UnknownOption(ConfigError):
    """A database URL's query has a key that its driver does not know."""

    def __init__(self, name: str, known: tuple[str, ...]) -> None:
        super().__init__(name, known)
        self.name, self.known = name, known

    def __str__(self) -> str:
        return f"the database URL has no option {self.name!r}; remove it or correct it"


class Unavailable(HeadraceError):
    """A broker or a database cannot be used just now. Retrying can help, and nothing is lost."""


class ThirdPartyUnavailable(Unavailable):
    """`party`, such as a schema registry, cannot be used just now. The log names it as what is down."""

    def __init__(self, party: str, cause: str) -> None:
        super().__init__(party, cause)
        self.party, self._cause = party, cause

    def __str__(self) -> str:
        return self._cause


class Busy(Unavailable):
    """The database is up, but someone else holds a lock that this transaction needs."""


class Overtime(Busy):
    """The database cancelled a statement that took longer than it allows."""


class DatabaseError(HeadraceError):
    """The database refused a statement, and would refuse it again."""


class CheckpointGone(HeadraceError):
    """The checkpoint was deleted under a running ingest."""

    @classmethod
    def of(cls, ingest: str) -> "CheckpointGone":
        return cls(
            f"the checkpoint of ingest {ingest!r} is no longer in the metastore. Restore the metastore, or "
            "start the ingest again to read from `start` anew, which repeats rows that the sink still has."
        )
