"""A web application that drafts a letter in the background, and posts it once someone approves."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Header
from fastapi.responses import JSONResponse, StreamingResponse

import dagy


@dagy.task
async def draft(name: str) -> str:
    words = ["Dear", f"{name},", "welcome", "aboard."]
    for word in words:
        await asyncio.sleep(0.1)  # A model would be writing here.
        dagy.emit({"text": word})
    return " ".join(words)


@dagy.task
async def post(letter: str) -> str:
    await asyncio.sleep(1)
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"{letter}\n")
    return letter


@dagy.flow
def welcome(name: str):
    letter = draft(name)
    review = dagy.node("approval", message="Post this letter?")(input=letter)
    return post.options(after=[review])(letter)


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with dagy.Worker(welcome):
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(dagy.DagyError)
def refuse(request, error):
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, dagy.RunNotFound) else 409)


@app.post("/letters", status_code=202)
async def write(name: str):
    handle = await dagy.astart(welcome, {"name": name})
    return {"id": handle.id}


@app.get("/letters/{run_id}/events")
def follow(run_id: str, last_event_id: Annotated[int, Header()] = 0):
    events = dagy.handle(run_id).events(after=last_event_id)

    async def lines():
        async for event in events:
            yield f"id: {event.id}\nevent: {event.kind}\ndata: {json.dumps([event.path, event.value])}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


@app.post("/letters/{run_id}/approve", status_code=204)
def approve(run_id: str):
    dagy.handle(run_id).signal("approval", {"approved": True})


@app.get("/letters/{run_id}")
async def read(run_id: str):
    return {"letter": await dagy.handle(run_id)}
