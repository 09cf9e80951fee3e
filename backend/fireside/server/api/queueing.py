"""A call's place in the queue, and its hold on a model. Both last until its answer has been sent."""

from contextlib import ExitStack
from typing import cast

from flask import Response, g, request

from fireside.chat.errors import ConflictError
from fireside.chat.generation.requests import Request
from fireside.errors import ModelError
from fireside.server.api.errors import ApiError, stopped, unavailable
from fireside.server.calls import caller, json_body, person, services
from fireside.server.errors import ForbiddenError
from fireside.server.transport.relay import ending
from fireside.worker.choice import Choice
from fireside.worker.remote import RemoteModel
from fireside.worker.switching import Asker


def enter_queue() -> Request:
    """Before the body is looked at, so that a flood costs no prompts. A second time changes nothing."""
    if "call" not in g:
        credential, admission = caller().credential, services().admission
        key = credential.name if credential and credential.kind == "key" else None
        call = g.call = Request(person(), str(request.url_rule), key)
        g.held = ExitStack()
        g.held.callback(admission.leave, call)
        ending().add_done_callback(lambda _: call.abandon())
        admission.enter(call)
    return cast(Request, g.call)


def reserve_replies(count: int) -> None:
    """Each takes a place in the queue. Before their prompts are rendered, which a full queue makes needless."""
    services().admission.widen(enter_queue(), count)


def held_model() -> RemoteModel:
    """The model that the call names, once its turn has come and that is loaded."""
    call = enter_queue()
    name, state = _asked_name(), services().supervisor.state
    if _chosen(name) in (None, state.choice) and state.phase == "loading" and not state.model:
        raise unavailable("The model is loading. Try again soon.")  # that may be a long download
    call.model = found.name if (found := services().models.find(name)) else None
    services().admission.wait_turn(call)
    choice = _chosen(name)  # its options, or who may use it, may have changed meanwhile
    try:
        model: RemoteModel | None = g.held.enter_context(services().supervisor.hold(choice, Asker.API, call.abandoned))
    except ModelError as error:
        if choice:
            raise ApiError(str(error), "model", code="internal", status=500) from None
        raise unavailable(str(error)) from None  # the current model is started again
    if not model or call.abandoned.is_set():
        raise stopped(call)
    return model


def described_model() -> RemoteModel:
    """For a call that generates nothing. It loads the model only if this run has never done so."""
    if request.method == "POST":
        enter_queue()
    return services().models.known(_chosen(_asked_name())) or held_model()


def leave_queue(response: Response) -> Response:
    if "call" in g:
        if response.status_code >= 400:
            g.call.error = (response.get_json(silent=True) or {}).get("error", {}).get("code")
        if response.is_streamed:
            response.call_on_close(g.held.close)
        else:
            g.held.close()
    return response


def _asked_name() -> str | None:
    """One that is no text is refused when the request is read."""
    name = json_body().get("model") if request.method == "POST" else request.args.get("model")
    return name if isinstance(name, str) else None


def _chosen(name: str | None) -> Choice | None:
    models = services().models
    if (found := models.find(name)) and not models.may_use(person(), found):
        raise ForbiddenError(
            f"You may not use {found.name}. Ask an administrator, or see /v1/models for those you may."
        )
    try:
        return models.choose(person(), name)
    except ConflictError:
        raise unavailable("No model is loaded. Load one, or name one of /v1/models.") from None
