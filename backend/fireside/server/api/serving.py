"""What the routes of every API share. Each is relayed: it has a thread of its own, and may wait as a reply does."""

import time
from typing import cast

from flask import Response, current_app, request

from fireside.chat.generation.admission import RETRY_SECONDS
from fireside.engine_api.messages import API_PREFIX
from fireside.server.api.errors import ApiError
from fireside.server.api.fields import GenerationOptions
from fireside.server.api.generated_ids import GeneratedIds
from fireside.server.api.metrics import Metrics
from fireside.server.api.queueing import enter_queue, leave_queue
from fireside.server.api.responder import Adapter, Responder
from fireside.server.calls import answer, caller, person
from fireside.server.errors import error_response
from fireside.server.permissions import Who
from fireside.server.routing import Routes
from fireside.server.services import Services
from fireside.server.transport.site import is_api
from fireside.text.pipeline import Generation
from fireside.worker.remote import RemoteModel

CACHE_SECONDS = 24 * 3600  # a prompt can be read back from its pages, and nobody can delete an API call


class ApiState:
    """What the APIs keep between requests."""

    def __init__(self, services: Services) -> None:
        self.opened = int(time.time())
        self.generated_ids = GeneratedIds()
        self.metrics = Metrics(services.supervisor, services.admission)


def api_routes(name: str) -> Routes:
    routes = Routes(name, who=Who.UNMANAGED)
    routes.register_error_handler(ApiError, _refuse)
    routes.after_request(_count)
    routes.after_request(leave_queue)
    return routes


def api_state() -> ApiState:
    return cast(ApiState, current_app.extensions["api"])


def owner() -> str:
    """Of what a request leaves behind: its key, or without one its person."""
    credential = caller().credential
    return API_PREFIX + (credential.id if credential and credential.kind == "key" else person())


def serve(model: RemoteModel, options: GenerationOptions, adapter: Adapter) -> Response:
    """`model` is the one that `held_model` gave."""
    call = enter_queue()
    generation = Generation(
        model,
        adapter.prompts,
        adapter.sampling,
        adapter.n,
        prefill_only=adapter.prefill_only,
        prompt_logprobs=adapter.prompt_logprobs,
        user=person(),
        from_api=True,
        cache_salt=person(),
        owner=owner(),
        cache_ttl=CACHE_SECONDS if options.store else 0,
    )
    call.follow(generation, model.info.name)
    extra = {"prompt_text": _prompt_text(model, adapter)} if options.return_prompt_text else {}
    responder = Responder(adapter, generation, call, api_state().metrics.note_reply, extra)
    if not options.stream:
        return answer(responder.whole())
    return Response(responder.stream(), mimetype="text/event-stream", headers={"X-Accel-Buffering": "no"})  # for nginx


def _prompt_text(model: RemoteModel, adapter: Adapter) -> str | list[str]:
    texts = [model.tokenizer.spelled(prompt.token_ids).decode(errors="replace") for prompt in adapter.prompts]
    return texts if len(texts) > 1 else texts[0]


def _refuse(error: ApiError) -> Response:
    response = error_response(error.body, error.status, request.path)
    if error.status == 503:
        response.retry_after = RETRY_SECONDS
    return response


def _count(response: Response) -> Response:
    if is_api(request.path):
        api_state().metrics.requests.labels(str(request.url_rule), response.status_code).inc()
    return response
