"""Serve a model over HTTP on this computer. With no file given, it trains one that tells a wine's strength.

python examples/service.py [model file] [--port 8000]
curl 127.0.0.1:8000 -d '{"color_intensity": 5.6, "flavanoids": 3.1, "proline": 1065}'
"""

import argparse
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

import linmod

MAX_BODY = 1 << 20


def train(path):
    """See data/README.md for the credit."""
    wines = np.genfromtxt(Path(__file__).parent / "data" / "wine.csv", delimiter=",", names=True)
    names = ["color_intensity", "flavanoids", "proline"]
    X, y = np.column_stack([wines[name] for name in names]), np.where(wines["alcohol"] > 13, "strong", "light")
    model = linmod.LogisticRegression().fit(X, y)
    model.feature_names_in_ = np.array(names, object)  # fitting on a data frame sets these
    linmod.save(model, path)
    return path


def answer(scorer, features):
    if not isinstance(features, dict):
        raise ValueError("The body must be a JSON object of features by name.")
    result = {"prediction": scorer.predict_one(features)}
    if scorer.probability_link:
        result["probabilities"] = dict(zip(scorer.classes_.tolist(), scorer.predict_proba_one(features), strict=True))
    return result


class Handler(BaseHTTPRequestHandler):
    timeout = 10  # seconds, so that a silent client does not hold a thread for ever

    def do_POST(self):
        try:
            size = int(self.headers.get("Content-Length", 0))
            if not 0 <= size <= MAX_BODY:
                return self.reply(413, {"error": f"The body must have at most {MAX_BODY} bytes."})
            self.reply(200, answer(self.server.scorer, json.loads(self.rfile.read(size))))
        except (ValueError, RecursionError) as error:  # the second is JSON nested too deeply
            self.reply(400, {"error": str(error)})

    def reply(self, status, content):
        body = json.dumps(content, allow_nan=False).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", help="a file from linmod.save (default: train and write wine.linmod)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port")
    arguments = parser.parse_args()
    scorer = linmod.freeze(linmod.load(arguments.model or train("wine.linmod")))
    if scorer.feature_names_in_ is None:
        parser.error("The model has no feature names. Fit it on a data frame.")
    with ThreadingHTTPServer(("127.0.0.1", arguments.port), Handler) as server, suppress(KeyboardInterrupt):
        server.scorer = scorer  # immutable, so the threads share it without a lock
        print(
            f"POST {', '.join(scorer.feature_names_in_)} as JSON to http://127.0.0.1:{server.server_port}", flush=True
        )
        server.serve_forever()


if __name__ == "__main__":
    main()
