"""Shapes of sessions, tokens, secrets and the server's own description."""

from datetime import datetime

from pydantic import Field

from dagy.server.limits import MAX_SECRET_CHARACTERS, MAX_TOKEN_SECONDS
from dagy.server.models.common import Answer, Body, Role, Text


class Health(Answer):
    status: str


class Info(Answer):
    name: str
    title: str
    description: str
    runtime: str
    version: str
    time: datetime


class SignIn(Body):
    token: str


class Identity(Answer):
    org: str
    role: Role
    name: str
    folder: str
    version: str


class TokenRequest(Body):
    role: Role
    name: Text = Field("", max_length=200)
    expires_in_seconds: float | None = Field(None, gt=0, le=MAX_TOKEN_SECONDS)


class Token(Answer):
    id: str
    org: str
    role: Role
    name: str
    created_at: datetime
    expires_at: datetime | None


class NewToken(Token):
    token: str = Field(description="Shown only here: the server keeps its hash.")


class SecretValue(Body):
    value: str = Field(min_length=1, max_length=MAX_SECRET_CHARACTERS)


class SecretUser(Answer):
    secret: str
    flow: str
    node: str | None = Field(description="Null for a webhook or an output.")
    environment: str | None = Field(description="Of the deployment that uses it; null for the flow's file.")


class Secret(Answer):
    name: str
    updated_at: datetime
