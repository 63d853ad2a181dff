"""The limits on a flow and on what one expression may build, as in docs/reference/flow-files.md."""

from typing import Final

MAX_FILE_BYTES: Final = 16 * 2**20
MAX_NESTING: Final = 100  # mappings and lists inside one another
MAX_ALIAS_VALUES: Final = 1_000_000  # values that YAML aliases may add to a file
MAX_ALIAS_CHARACTERS: Final = 4 * MAX_FILE_BYTES
MAX_INTEGER_DIGITS: Final = 4_000
MAX_NODES: Final = 1_000_000  # at any depth; the items of a loop or a map are not nodes
MAX_SCOPE_DEPTH: Final = 32  # loops and sub-flows inside one another

MAX_EXPRESSION_CHARACTERS: Final = 100_000
MAX_RANGE: Final = 1_000_000
MAX_BUILT_SIZE: Final = 10_000_000  # characters or items made by repeating, padding or replacing
MAX_EXPRESSION_BYTES: Final = 150_000_000  # read and built by all the operations of one evaluation
MAX_EXPRESSION_GROWTH: Final = 32  # times the size of its inputs, which it may use besides
