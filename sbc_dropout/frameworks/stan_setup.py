"""Whether Stan can run here, found before any worker starts."""

from sbc_dropout.core.errors import InputError
from sbc_dropout.engine.code import versions

_GET_CMDSTAN = (
    "Get it with `conda install -c conda-forge cmdstan` and activate that environment, or with "
    "`install_cmdstan`, or set CMDSTAN to its folder."
)


def require_stan() -> dict[str, str]:
    """The versions of CmdStanPy and CmdStan."""
    if not (found := versions(["cmdstanpy"])):
        raise InputError(
            "Stan needs CmdStanPy: pip install 'sbc-dropout[stan]'. It needs CmdStan too. "
            + _GET_CMDSTAN
        )
    import cmdstanpy

    try:
        cmdstanpy.cmdstan_path()
    except ValueError:
        raise InputError(f"CmdStan was not found. {_GET_CMDSTAN}") from None
    return found | {"CmdStan": ".".join(map(str, cmdstanpy.cmdstan_version() or ()))}
