"""A tiny world for the cleaner: pictures of one colour each, and models that know the colours."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import torch
import transformers
from making import encoded, write_tar
from PIL import Image, ImageColor

COLOURS = ["red", "lime", "blue", "yellow", "cyan", "magenta", "white", "black"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[MASK]", "[SEP]", "a", "square", "patch", ".", *COLOURS]
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2}
TEXT = SMALL | {"vocab_size": len(WORDS), "max_position_embeddings": 16}
TEXT |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 4}
VISION = SMALL | {"image_size": 16, "patch_size": 8}


def colour(number):
    return COLOURS[number % len(COLOURS)]


def patch(number, name=None):
    noise = np.random.default_rng(number).integers(-70, 70, (4, 4, 3))
    pixels = (noise + ImageColor.getrgb(name or colour(number))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels).resize((32, 32))


def write_patches(path, numbers, changes=()):
    """Sample n is captioned "a COLOUR square", unless `changes` has other files for it."""
    members = []
    for n in numbers:
        files = dict(changes).get(n, {"txt": f"a {colour(n)} square"})
        files = {"png": encoded(patch(n), "PNG")} | files
        members += [(f"{n}.{suffix}", content) for suffix, content in files.items()]
    return write_tar(path, members)


def swapped(*numbers):
    return {n: {"txt": f"a {colour(n + 3)} square"} for n in numbers}


def tokenizer(**options):
    return transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)}, **options)


def train_clip(folder, seed=0):
    torch.manual_seed(seed)
    config = transformers.CLIPConfig(
        text_config=TEXT, vision_config=VISION, projection_dim=16, logit_scale_init_value=1.0
    )
    model, words = transformers.CLIPModel(config), tokenizer()
    square = {"height": 16, "width": 16}
    processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=square)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for step in range(200):
        pictures = processor([patch(10**6 + 8 * step + n) for n in range(8)], return_tensors="pt")
        form = ["a {} square", "a {} patch .", "{}"][step % 3]
        texts = words(
            [*map(form.format, COLOURS)], return_tensors="pt", return_token_type_ids=False
        )
        optimiser.zero_grad()
        model(**pictures, **texts, return_loss=True).loss.backward()
        optimiser.step()
    for part in model, words, processor:
        part.save_pretrained(folder)
    return str(folder)


def chat_model(vision=VISION, opening=""):
    """An untrained LLaVA and its processor. Its prompt ends in "square", and then `opening`."""
    torch.manual_seed(0)
    words = tokenizer()
    words.add_tokens(["<image>", "<think>", "</think>"], special_tokens=True)
    words.backend_tokenizer.post_processor = None
    words.model_input_names = ["input_ids", "attention_mask"]
    config = transformers.LlavaConfig(
        vision_config=transformers.SiglipVisionConfig(**vision),
        text_config=transformers.LlamaConfig(**TEXT | {"vocab_size": len(words)}),
        image_token_index=words.convert_tokens_to_ids("<image>"),
        vision_feature_select_strategy="full",
    )
    processor = transformers.LlavaProcessor(
        transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16}),
        words,
        patch_size=8,
        vision_feature_select_strategy="full",
        chat_template="<image> {{ messages[0].content[1].text }} square " + opening,
    )
    return transformers.LlavaForConditionalGeneration(config), processor


class Server(ThreadingHTTPServer):
    """Speaks OpenAI's API, and names each picture's colour. `fault` may answer in its place."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.asked, self.keys = ["painter"], [], set()
        self.requests = []
        self.fault = lambda name: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients that time out hang up."""


def chat(text):
    return 200, {"choices": [{"message": {"content": text}}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        url = request["messages"][0]["content"][0]["image_url"]["url"]
        mean = np.mean(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))), (0, 1))
        name = min(COLOURS, key=lambda name: np.abs(mean - ImageColor.getrgb(name)).sum())
        self.server.asked.append(name)
        self.server.requests.append(request)
        self.server.keys.add(self.headers["Authorization"])
        self.answer(*self.server.fault(name) or chat(f"In this image we can see a {name} patch."))

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
