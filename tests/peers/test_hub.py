"""A model that cannot be fetched is a skip only if the Hub cannot be reached."""

import http.server
import threading

import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from support.hub import model_folder
from support.skips import Cause

ANY_ENDING = (Exception, pytest.skip.Exception)


def fetch(server, cache):
    endpoint = f"http://127.0.0.1:{server.server_address[1]}"
    with pytest.raises(ANY_ENDING) as ending:
        model_folder("some/model", weights=True, endpoint=endpoint, cache_dir=cache, token=False)
    return ending.value


def test_a_hub_that_takes_no_connection_is_a_named_skip(tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), None, bind_and_activate=False) as server:
        server.server_bind()  # which holds the port, with nothing listening on it
        ending = fetch(server, tmp_path)
    assert isinstance(ending, pytest.skip.Exception) and ending.msg == Cause.NO_HUB.value


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_hub_that_answers_with_an_error_is_a_failure(tmp_path, status):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        ending = fetch(server, tmp_path)
        server.shutdown()
    assert isinstance(ending, HfHubHTTPError | LocalEntryNotFoundError) and str(status) in str(ending)
