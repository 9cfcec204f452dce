"""The one error that users are meant to see."""


class JaxmemError(ValueError):
    """Something that the user can put right. The launcher prints it as one line."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def given_twice(name: str) -> JaxmemError:
    """absl would keep the last, and drop the others without a word."""
    return JaxmemError(f"this command takes only one --{name}")
