"""What dagy's own classes and functions are called in a fingerprint, wherever their source lives today.

Release 0.1 named them by their modules. Stored results are found under those names, so they never change.
"""

from functools import cache

_FAMILIES = ("dagy.nodes.builtin", "dagy.flowgram", "dagy.workflow", "dagy.testing", "dagy")
_RELEASED = {
    "engine.signals": "SignalRefused",
    "engine.views": "Run",
    "errors": "DagyError",
    "flowgram.nodes.calls": "Http Llm",
    "flowgram.nodes.code": "Code",
    "flowgram.nodes.control": "Condition End Fail Globals Start Variable",
    "flowgram.nodes.custom": "Custom",
    "flowgram.nodes.loops": "BlockEnd BlockStart Break Carry Continue Loop LoopEnd",
    "nodes.base": "BlockingNode FlowNode",
    "nodes.builtin.bigquery": "BigQueryIngest",
    "nodes.builtin.code.docker": "DockerContainer",
    "nodes.builtin.code.shell": "ShellCommand",
    "nodes.builtin.code.task": "Task",
    "nodes.builtin.control": "Approval Branch Loop Merge PythonFunction Subflow Wait",
    "nodes.builtin.deduplicate": "Deduplicate",
    "nodes.builtin.files": "FileRead FileWrite",
    "nodes.builtin.http_ingest": "HttpIngest",
    "nodes.builtin.kafka": "KafkaIngest",
    "nodes.builtin.llm.chat": "LlmChat",
    "nodes.builtin.llm.embed": "LlmEmbed",
    "nodes.builtin.llm.per_row": "LlmClassify LlmSummarize",
    "nodes.builtin.llm.router": "LlmRouter",
    "nodes.builtin.normalizer": "DataNormalizer",
    "nodes.builtin.notifications.email": "Email",
    "nodes.builtin.notifications.slack": "SlackAlert",
    "nodes.builtin.notifications.webhook": "Webhook",
    "nodes.builtin.pandas_transform": "PandasTransform",
    "nodes.builtin.postgres.node": "PostgresIngest",
    "nodes.builtin.s3": "S3Ingest S3Write",
    "nodes.builtin.schema_validator": "SchemaValidator",
    "nodes.builtin.sql": "SqlTransform",
    "nodes.builtin.text_splitter": "TextSplitter",
    "nodes.builtin.vector.chroma": "Chroma",
    "nodes.builtin.vector.pinecone": "Pinecone",
    "nodes.builtin.vector.store": "Match VectorConfig VectorNode",
    "nodes.builtin.vector.weaviate": "Weaviate",
    "nodes.connectors": "ConnectionCardinality ConnectorDef ConnectorDirection inbound outbound "
    "validate_connection",
    "nodes.exceptions": "ConfigError MissingSecret NodeError PermanentError RegistryError RetryableError",
    "nodes.execution": "ExecutionContext ExecutionResult NodeState",
    "nodes.metadata": "ConfigFieldType NodeCategory NodeConfigField NodeMetadata SelectOption",
    "nodes.registry": "NodeRegistry",
    "nodes.signing": "InvalidSignature InvalidSigningSecret sign verify",
    "nodes.typed": "NodeConfig TypedNode setting",
    "sdk.catalogue": "CatalogueNode first loop node",
    "sdk.flows": "Flow _Built flow",
    "sdk.loading": "load",
    "sdk.runs": "RunFailed RunWaiting arun cancel get_run rerun resume run signal",
    "sdk.tasks": "Task context task",
    "sdk.tracing": "expr secret unless when",
    "spec.problems": "InvalidFlow",
    "store.runs": "RunBusy RunNotFound",
    "values.types": "DataType",
    "workflow.builder": "WorkflowBuilder",
    "workflow.engine": "WorkflowEngine",
    "workflow.errors": "CycleDetectedError WorkflowBuilderError WorkflowEngineError WorkflowValidationError",
    "workflow.types": "NodeState NodeStatus TriggerType WorkflowDefinition WorkflowNode WorkflowState",
}


def lasting_module(module: str, qualified_name: str) -> str:
    """The module under which an object counts. What dagy has added since counts under its family's."""
    if not module.startswith("dagy."):
        return module
    family = _family(module)
    return _released().get((family, qualified_name.partition(".")[0]), family)


def _family(module: str) -> str:
    """Names are unique within a family."""
    return next(family for family in _FAMILIES if f"{module}.".startswith(f"{family}."))


@cache
def _released() -> dict[tuple[str, str], str]:
    modules = {f"dagy.{module}": names.split() for module, names in _RELEASED.items()}
    return {(_family(module), name): module for module, names in modules.items() for name in names}
