class Error(RuntimeError):
    """What Backplane raises. `code` names the cause, such as "out_of_memory"."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code
