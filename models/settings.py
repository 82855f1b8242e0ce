"""The base of every settings class."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and strict about unknown names. Modules that define settings import neither torch nor Numba."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
