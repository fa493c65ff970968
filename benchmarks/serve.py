"""Does a taught model give its report's answers in llama.cpp and in Ollama?

It converts the model, serves it on a loopback port, and asks the report's questions there. The
programs `llama-server` and `ollama` must be on the PATH. --converter is llama.cpp's
convert_hf_to_gguf.py, which --python runs in an environment that has its own requirements.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import entailed
from entailed.reporting.taught import Taught
from entailed.studies.facts.teaching.exam import Exam
from finetune.models.sources.model_ref import ModelRef
from kg.split import Split
from phrasing.content.augmentation import Augmentation, left_out_of_teaching
from phrasing.content.settings import CurriculumSettings
from phrasing.sentences.phrasebook import Phrasebook
from probes.query_sets import Query

NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def report_queries(folder: Path, graph: Path, every: int) -> list[tuple[Query, dict]]:
    """Each query of the report with its record. They follow from the graph and the seed."""
    taught = Taught.load(folder)
    facts = entailed.Graph.load(graph) if graph.is_dir() else entailed.import_graph(graph)
    split = Split.closed(facts)
    book = Phrasebook.for_model(ModelRef(str(folder)).training_record(), str(folder), split)
    most = CurriculumSettings().extra_answers
    without = left_out_of_teaching(split, book.in_sentences, most)
    content = Augmentation(split, without, (), taught.about["seed"], most)
    found = []
    for name, queries, _ in Exam(content, book, None, None, ()).query_sets("after"):
        records = [record for record in taught.after if record["part"] == name]
        found += zip(queries, records, strict=True)
    if any(query.prompt[-1][1] != record["question"] for query, record in found):
        sys.exit(f"{folder} was not taught from {graph}")
    return found[::every]


@contextmanager
def serving(command: list[str], port: int, health: str, environment: dict) -> Iterator[None]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command, env=environment, **quiet)
    try:
        for _ in range(240):
            try:
                NO_PROXY.open(f"http://127.0.0.1:{port}{health}").close()
                break
            except OSError:
                time.sleep(0.25)
        yield
    finally:
        server.terminate()
        server.wait()


def free_port() -> int:
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]


def post(port: int, path: str, query: Query, **more: object) -> dict:
    messages = [{"role": role, "content": content} for role, content in query.prompt]
    body = json.dumps({"messages": messages, **more}).encode()
    headers = {"Content-Type": "application/json"}
    with NO_PROXY.open(
        urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers), timeout=120
    ) as reply:
        return json.load(reply)


def limit(record: dict) -> int:
    return 32 if record["part"] == "ordinary" else 96


def llama_cpp(
    options: argparse.Namespace, asked: list, scratch: Path
) -> Iterator[tuple[str, bool]]:
    gguf, port = scratch / "model.gguf", free_port()
    convert = [options.python, options.converter, options.model, "--outtype", "q8_0"]
    subprocess.run([*convert, "--outfile", gguf], check=True, stderr=subprocess.DEVNULL)
    command = ["llama-server", "-m", str(gguf), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--temp", "0", "--threads", str(options.threads), "--ctx-size", "2048"]
    with serving(command, port, "/health", dict(os.environ)):
        for query, record in asked:
            (choice,) = post(port, "/v1/chat/completions", query, max_tokens=limit(record))[
                "choices"
            ]
            yield choice["message"]["content"], choice["finish_reason"] == "stop"


def ollama(options: argparse.Namespace, asked: list, scratch: Path) -> Iterator[tuple[str, bool]]:
    port = free_port()
    own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "HOME": str(scratch), "OLLAMA_NO_CLOUD": "1"}
    with serving(["ollama", "serve"], port, "/", os.environ | own):
        create = ["ollama", "create", "taught"]
        subprocess.run(
            create, cwd=options.model, env=os.environ | own, check=True, capture_output=True
        )
        for query, record in asked:
            wanted = {"num_predict": limit(record), "num_thread": options.threads}
            reply = post(port, "/api/chat", query, model="taught", stream=False, options=wanted)
            yield reply["message"]["content"], reply["done_reason"] == "stop"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a chat model that `teach` made")
    parser.add_argument("graph", type=Path, help="the file or graph that it was taught")
    parser.add_argument("--converter", type=Path, help="without it, llama.cpp is left out")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="ask every Nth question")
    options = parser.parse_args()
    asked = report_queries(options.model, options.graph, options.every)
    ours = fmean(record["generated_correct"] for _, record in asked)
    print(f"The report: {ours:.1%} of {len(asked)} questions", flush=True)
    for server in (llama_cpp, ollama) if options.converter else (ollama,):
        with tempfile.TemporaryDirectory() as scratch:
            replies = list(zip(asked, server(options, asked, Path(scratch)), strict=True))
        right = fmean(query.key.outcome(*reply) == "right" for (query, _), reply in replies)
        same = fmean(record["generated"] == text.strip() for (_, record), (text, _) in replies)
        print(f"{server.__name__}: {right:.1%} right, and {same:.1%} in the same words", flush=True)


if __name__ == "__main__":
    main()
