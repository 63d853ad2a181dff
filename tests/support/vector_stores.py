"""Loopback stand-ins for Pinecone and Weaviate, which their official clients talk to."""

import math
import re
import struct
import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.support.http_mock import Reply

KEY = "made-up-vector-key"


def cosine(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


def listed(value):
    return value if isinstance(value, list) else [value]


def same(a, b):
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def _pinecone_accepts(where):
    """$in takes up to 10,000 texts or numbers."""
    return all(
        all(map(_pinecone_accepts, test))
        if name in ("$and", "$or")
        else len(values := test.get("$in", ())) <= 10_000 and not any(isinstance(v, bool) for v in values)
        for name, test in where.items()
    )


def _pinecone_holds(fields, where):
    """A test of a list holds if it does for any item."""

    def holds(name, test):
        if name in ("$and", "$or"):
            return {"$and": all, "$or": any}[name](_pinecone_holds(fields, part) for part in test)
        wanted = test["$in"] if "$in" in test else [test["$eq"]]
        return any(same(held, value) for held in listed(fields.get(name)) for value in wanted)

    return all(holds(name, test) for name, test in where.items())


class FakePinecone:
    """Holds one namespace, and keeps to the documented limits of a request."""

    def __init__(self, mock):
        self.records, self.batches = {}, []
        self.config = {"host": mock.url, "api_key": KEY, "namespace": "docs"}
        mock.on("/vectors/upsert", self.upsert)
        mock.on("/vectors/delete", self._delete)
        mock.on("/query", self._query)

    def upsert(self, request):
        if request.headers["Api-Key"] != KEY:
            return Reply(401, body="Unauthorized")
        body = request.json()
        vectors = body["vectors"]
        values = [value for vector in vectors for value in vector.get("metadata", {}).values()]
        is_flat = not any(value is None or isinstance(value, dict) for value in values)
        if len(vectors) > 1000 or len(request.body) > 2 << 20 or not is_flat or body["namespace"] != "docs":
            return Reply(400, json={"code": 3, "message": "over a limit"})
        self.batches.append(len(vectors))
        self.records |= {vector["id"]: vector for vector in vectors}
        return Reply(json={"upsertedCount": len(vectors)})

    def _matching(self, where):
        return [
            record for record in self.records.values() if _pinecone_holds(record.get("metadata", {}), where)
        ]

    def _query(self, request):
        body = request.json()
        if not _pinecone_accepts(body.get("filter", {})):
            return Reply(400, json={"code": 3, "message": "illegal filter"})
        matches = [
            {"id": r["id"], "score": cosine(r["values"], body["vector"]), "metadata": r.get("metadata")}
            for r in self._matching(body.get("filter", {}))
        ]
        matches.sort(key=lambda match: -match["score"])
        return Reply(json={"matches": matches[: body["topK"]], "namespace": "docs"})

    def _delete(self, request):
        if not self.batches:
            return Reply(404, json={"code": 5, "message": "Namespace not found"})
        body = request.json()
        if len(body.get("ids", ())) > 1000 or not _pinecone_accepts(body.get("filter", {})):
            return Reply(400, json={"code": 3, "message": "over a limit"})
        for key in body.get("ids") or [record["id"] for record in self._matching(body["filter"])]:
            self.records.pop(key, None)
        return Reply(json={})


class FakeWeaviate:
    """Holds the collection `Docs`. Use it in a `with`. `aborts` are gRPC codes for the next calls.

    It has Weaviate's defaults: an undeclared property is added, and text is compared word by word.
    """

    MOST_RESULTS = 10_000
    STOPWORDS = frozenset(
        {"a", "an", "and", "as", "at", "be", "by", "if", "in", "is", "it", "no", "of", "the"}
    )

    def __init__(self, mock):
        import grpc
        from weaviate.proto.v1 import weaviate_pb2_grpc

        self.records, self.batches, self.aborts, self.refused_ids, self.schema = {}, [], [], set(), None
        servicer = weaviate_pb2_grpc.WeaviateServicer()
        servicer.BatchObjects, servicer.Search, servicer.BatchDelete = self._store, self._search, self._delete
        self._server = grpc.server(ThreadPoolExecutor(2))
        weaviate_pb2_grpc.add_WeaviateServicer_to_server(servicer, self._server)
        grpc_url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self.config = {"url": mock.url, "grpc_url": grpc_url, "collection": "Docs", "api_key": KEY}
        mock.on("/v1/meta", self._meta)
        mock.on("/v1/schema/Docs", lambda _: Reply(json=self.schema) if self.schema else Reply(404))
        mock.on("/v1/schema/Docs/properties", lambda request: self.add_property(request.json()))
        mock.on("/v1/schema", self._create)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    @property
    def properties(self):
        return {each["name"]: each for each in self.schema["properties"]}

    def _meta(self, request):
        if request.headers["Authorization"] != f"Bearer {KEY}":
            return Reply(401, json={"code": 401, "message": "invalid api key"})
        return Reply(json={"version": "1.34.0"})

    def _create(self, request):
        if self.schema:
            return Reply(422, json={"error": [{"message": "class name Docs already exists"}]})
        self.schema = request.json() | {"properties": []}
        for vector in self.schema["vectorConfig"].values():
            vector["vectorIndexType"] = "flat"
            vector["vectorIndexConfig"] = {"distance": "cosine", "vectorCacheMaxObjects": 10**12}
        replies = [self.add_property(each) for each in request.json()["properties"]]
        return next((reply for reply in replies if reply.status != 200), Reply(json=self.schema))

    def add_property(self, declared):
        name, is_text = _lowered(declared["name"]), declared["dataType"][0].startswith("text")
        taken = ("id", "_id", "_additional", *self.properties)
        if name in taken or not re.fullmatch("[_A-Za-z][_0-9A-Za-z]*", name):
            return Reply(422, json={"error": [{"message": f"'{name}' is not a valid property name"}]})
        defaults = {
            "indexFilterable": True,
            "indexSearchable": is_text,
            "tokenization": "word" if is_text else None,
        }
        self.schema["properties"].append(defaults | declared | {"name": name})
        return Reply(json=declared)

    def _fits(self, name, value):
        kind = {str: "text", list: "text[]", bool: "boolean", float: "number", int: "number"}[type(value)]
        if (
            name not in self.properties
            and self.add_property({"name": name, "dataType": [kind]}).status != 200
        ):
            return False
        return self.properties[name]["dataType"][0] in (kind, {"text": "uuid", "number": "int"}.get(kind))

    def _store(self, request, call):
        from google.protobuf.json_format import MessageToDict
        from weaviate.proto.v1 import batch_pb2

        if self.aborts:
            call.abort(self.aborts.pop(0), "scripted")
        self.batches.append(len(request.objects))
        reply = batch_pb2.BatchObjectsReply()
        for index, item in enumerate(request.objects):
            fields = MessageToDict(item.properties.non_ref_properties)
            fields |= {array.prop_name: list(array.values) for array in item.properties.text_array_properties}
            fields = {_lowered(name): value for name, value in fields.items()}
            [vector] = item.vectors
            fits = all(self._fits(*field) for field in fields.items())
            if (
                not fits
                or fields["record_id"] in self.refused_ids
                or vector.name not in self.schema["vectorConfig"]
            ):
                reply.errors.add(index=index, error="invalid property")
            else:
                self.records[item.uuid] = (_floats(vector.vector_bytes), fields)
        return reply

    def _selected(self, where, call):
        """The ids that a filter matches."""
        from grpc import StatusCode

        if where.filters:
            combine = set.intersection if where.operator == where.OPERATOR_AND else set.union
            return combine(*(self._selected(part, call) for part in where.filters))
        name, kind = _lowered(where.target.property), where.WhichOneof("test_value")
        if kind is None:
            return set(self.records)
        if name == "_id":
            return set(where.value_text_array.values) & set(self.records)
        if name not in self.properties:
            call.abort(StatusCode.UNKNOWN, f"no such prop with name '{name}' found in class 'Docs'")
        declared, value = self.properties[name], getattr(where, kind)
        if kind != f"value_{declared['dataType'][0].removesuffix('[]').replace('uuid', 'text')}":
            call.abort(
                StatusCode.UNKNOWN, f"data type filter cannot use {kind} on type {declared['dataType']}"
            )

        def tokens(held):
            if declared["tokenization"] == "word":
                return {word for text in listed(held) for word in re.findall(r"[^\W_]+", text.lower())}
            return {item.strip() if isinstance(item, str) else item for item in listed(held)}

        if not (wanted := tokens(value) - (self.STOPWORDS if declared["tokenization"] == "word" else set())):
            call.abort(StatusCode.UNKNOWN, "invalid search term, only stopwords provided.")
        return {key for key, (_, fields) in self.records.items() if wanted <= tokens(fields.get(name, []))}

    def _search(self, request, call):
        from grpc import StatusCode
        from weaviate.proto.v1 import search_get_pb2

        if request.limit > self.MOST_RESULTS or (request.after and request.HasField("filters")):
            call.abort(StatusCode.UNKNOWN, "query maximum results exceeded, or a cursor with a filter")
        found = [(0, key) for key in self._selected(request.filters, call) if key > request.after]
        if request.HasField("near_vector"):
            wanted = _floats(request.near_vector.vectors[0].vector_bytes)
            found = [(1 - cosine(self.records[key][0], wanted), key) for _, key in found]
        reply = search_get_pb2.SearchReply()
        for distance, key in sorted(found)[: request.limit]:
            result = reply.results.add()
            result.metadata.id_as_bytes = uuid.UUID(key).bytes
            result.metadata.distance, result.metadata.distance_present = distance, True
            for name, value in self.records[key][1].items():
                if name not in (request.properties.non_ref_properties or [name]):
                    continue
                field, kind = (
                    result.properties.non_ref_props.fields[name],
                    self.properties[name]["dataType"][0],
                )
                if kind == "text[]":
                    field.list_value.text_values.values.extend(value)
                else:
                    setattr(
                        field, f"{kind.removesuffix('ean')}_value", int(value) if kind == "int" else value
                    )
        return reply

    def _delete(self, request, call):
        from weaviate.proto.v1 import batch_delete_pb2

        keys = sorted(self._selected(request.filters, call))[: self.MOST_RESULTS]
        for key in keys:
            del self.records[key]
        return batch_delete_pb2.BatchDeleteReply(matches=len(keys), successful=len(keys))


def _lowered(name):
    return name[:1].lower() + name[1:]


def _floats(data):
    return struct.unpack(f"<{len(data) // 4}f", data)
