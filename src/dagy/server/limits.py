"""The stated limits of the API, each set well above real use. docs/reference/server.md lists them."""

from typing import Final

MAX_BODY_BYTES: Final = 16 * 1024 * 1024
MAX_BODY_VALUES: Final = 1_000_000
MAX_NESTING: Final = 200  # of JSON; the bound of its parser, pydantic-core
MAX_FLOW_NODES: Final = 10_000
MAX_PAGE: Final = 1_000
MAX_SECRET_CHARACTERS: Final = 65_536
INSPECTION_SECONDS: Final = 30.0
MAX_FOLDER_DEPTH: Final = 4  # of flow files under the served folder
MAX_WAIT_SECONDS: Final = 3_600
MAX_TOKEN_SECONDS: Final = 100 * 365 * 86400
