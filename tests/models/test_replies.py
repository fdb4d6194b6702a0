"""Whatever a captioner wraps its caption in, the result is the caption or a sample that waits."""

import colours
import pytest
import torch
import transformers
from colours import chat, patch, swapped, write_patches
from making import column

import tailwise
from tailwise import TailwiseWarning
from tailwise.models import local_captioner
from tailwise.models.captions import Failed
from tailwise.models.loaded import Models
from tailwise.models.settings import CleanSettings

CAPTION = "A red patch."
CUT_OFF = "an answer that was cut off at the token limit"
ONLY_REASONING = "reasoning but no answer"
NO_CAPTION = "a heading or a preamble but no caption"


def reply(content, ending="stop", **more):
    return 200, {"choices": [{"message": {"content": content, **more}, "finish_reason": ending}]}


def ask(captioner, count=1):
    """The captions of so many pictures, or the causes for which they wait."""
    settings = CleanSettings(captioner=str(captioner), captioner_requests=1)
    results = Models("cpu").captioner(settings, None)([lambda: patch(0)] * count)
    return [("waits", r.cause) if isinstance(r, Failed) else r for r in results]


@pytest.mark.parametrize(
    "answer",
    [
        chat("<think>\nThe user wants a sentence. It is red.\n</think>\n\nA red patch."),
        chat("The user wants a sentence. It is red.\n</think>\n\nA red patch."),
        chat("<think></think><answer><|begin_of_box|>A red patch.<|end_of_box|></answer>"),
        chat("[THINK]It is red.[/THINK]A red patch."),
        chat("◁think▷It is red.◁/think▷A red patch."),
        chat("# Image Description\n\nThe image shows a red patch. It is noisy."),
        chat("**Image Description**\r\n\r\nA red patch."),
        chat("Description\n===========\nA red patch."),
        chat("**Short caption:** *A red patch.*"),
        chat("Here\u2019s a short description of the image:\n\n> A red patch."),
        chat("Sure thing! I\u2019d be happy to help. Here\u2019s one: “A red patch.”"),
        chat("In one sentence:\n\n---\n\n- A red patch.\n- Some noise."),
        chat("```text\nA red patch.\n```"),
        reply([{"type": "thinking", "thinking": "Red."}, {"type": "text", "text": CAPTION}]),
    ],
)
def test_a_wrapped_caption_is_unwrapped(server, answer):
    server.fault = lambda name: answer
    assert ask(server.url) == [CAPTION]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (chat("<think>The user wants a sentence. It is"), ONLY_REASONING),
        (chat("<think>It is red.</think>\n"), ONLY_REASONING),
        (reply(None, reasoning="It is red."), ONLY_REASONING),
        (reply("", reasoning_content="It is red."), ONLY_REASONING),
        (reply(None, "length", reasoning="It is"), CUT_OFF),
        (reply("A red patch on a", "length"), CUT_OFF),
        (reply("The user wants a sentence. It is", "length"), CUT_OFF),
        (chat("# Image Description"), NO_CAPTION),
        (chat("Here\u2019s a short description:"), NO_CAPTION),
        (chat("In this image we can see"), NO_CAPTION),
        (reply(None, refusal="I cannot help."), "a refusal to describe the picture"),
        (reply("A red", "content_filter"), "a refusal to describe the picture"),
    ],
)
def test_a_reply_without_a_whole_caption_leaves_the_sample_waiting(server, answer, cause):
    server.fault = lambda name: answer
    assert ask(server.url) == [("waits", cause)]


def test_a_reasoning_model_gets_enough_tokens_and_keeps_them(server):
    def reason(name):
        enough = server.requests[-1]["max_tokens"] > 1000
        return reply(CAPTION, reasoning="Red.") if enough else reply(None, "length", reasoning="R")

    server.fault = reason
    assert ask(server.url, 3) == [CAPTION] * 3
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("refused", "sent"),
    [
        (["max_tokens"], {"max_completion_tokens", "temperature"}),
        (["temperature"], {"max_tokens"}),
        (["max_tokens", "temperature"], {"max_completion_tokens"}),
        (["max_tokens", "max_completion_tokens"], {"temperature"}),
    ],
)
def test_a_parameter_that_the_server_refuses_is_sent_only_once(server, refused, sent):
    def check(name):
        wrong = [field for field in refused if field in server.requests[-1]]
        return wrong and (400, {"error": {"message": f"Unsupported parameter: '{wrong[0]}'"}})

    server.fault = check
    assert ask(server.url, 3) == [CAPTION] * 3
    assert len(server.requests) == 3 + len(refused)
    assert set(server.requests[-1]) == {"model", "messages", *sent}


@pytest.mark.filterwarnings("ignore:The plan leaves out")
def test_no_sample_is_dropped_for_its_captioners_reasoning(tmp_path, cleaning, server):
    endings = {"yellow": "</think>a yellow patch.", "cyan": ""}
    server.fault = lambda name: chat(f"<think>\nA black square? No.\n{endings[name]}")
    with pytest.warns(TailwiseWarning, match=f"1 sample is still waiting.*{ONLY_REASONING}"):
        pool = tailwise.curate(
            write_patches(tmp_path / "a.tar", range(48), swapped(3, 4)), **cleaning
        )
    assert column(pool, "status")[3:5].tolist() == ["kept", "pending"]
    assert column(pool, "caption")[3] == "A yellow patch."


@pytest.mark.parametrize(
    ("opening", "answer", "result"),
    [
        ("", "<think> blue . </think> a red patch [SEP]", "A red patch"),
        ("<think>", "blue . </think> a red patch [SEP]", "A red patch"),
        ("<think>", "blue . [SEP]", ("waits", ONLY_REASONING)),
        ("", "a red patch [SEP]", "A red patch"),
        ("", "a red red", ("waits", CUT_OFF)),
    ],
)
def test_a_local_model_gets_the_tokens_to_finish_or_the_sample_waits(
    tmp_path, monkeypatch, opening, answer, result
):
    monkeypatch.setattr(local_captioner, "MAX_TOKENS", 2)
    model, processor = colours.chat_model(opening=opening)
    # With its layers silenced, the model picks each word by the one before it.
    words = processor.tokenizer.convert_tokens_to_ids([opening or "square", *answer.split()])
    with torch.no_grad():
        for weights in (*model.model.language_model.layers.parameters(), model.lm_head.weight):
            weights.zero_()
        torch.nn.init.eye_(model.get_input_embeddings().weight)
        model.lm_head.weight[words[1:], words[:-1]] = 1
    model.generation_config = transformers.GenerationConfig(eos_token_id=4, pad_token_id=0)
    for part in model, processor:
        part.save_pretrained(tmp_path)
    assert ask(tmp_path) == [result]


@pytest.mark.filterwarnings("ignore:The plan leaves out")
def test_a_dead_server_is_given_up_across_parts_and_tried_in_the_next_push(
    tmp_path, cleaning, server
):
    shard = write_patches(tmp_path / "a.tar", range(8))
    pool = tailwise.curate(shard, **cleaning, delta=0.5, captioner_requests=1, report=False)
    server.fault = lambda name: (404, "not loaded")
    with tailwise.Stream(pool) as stream:
        with pytest.warns(TailwiseWarning, match="30 samples are still waiting.*not loaded"):
            stream.push_many((patch(n), "") for n in range(8, 38))
        assert len(server.asked) == 16
        server.fault = lambda name: None
        assert stream.push(patch(38), "").reason == "recaptioned"
