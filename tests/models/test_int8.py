import os
import subprocess
import sys

import pytest
import torch
import transformers

from tailwise.devices import prefers_int8
from tailwise.models import siglip
from tailwise.models.int8 import Int8Linear
from tailwise.models.weights import Weights

pytestmark = pytest.mark.skipif(not prefers_int8(torch.device("cpu")), reason="not used here")


def test_a_token_with_an_outlier_leaves_the_others_as_exact():
    torch.manual_seed(0)
    weight, bias, tokens = torch.randn(70, 200), torch.randn(70), torch.randn(2, 33, 200)
    tokens[0, 0, 5], tokens[0, 1], tokens[0, 2], tokens[0, 3] = 1e4, 0, 3, -tokens[0, 3].abs()
    exact = tokens @ weight.T + bias
    errors = (Int8Linear(weight, bias, None)(tokens) - exact).norm(dim=2) / exact.norm(dim=2)
    assert errors.max() < 0.03


def test_a_processor_without_vnni_does_not_overflow():
    script = f"""
import runpy
runpy.run_path({__file__!r})["test_a_token_with_an_outlier_leaves_the_others_as_exact"]()
from tailwise.models import siglip
from tailwise.models.int8 import _highest_level
assert _highest_level() == 64
"""
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.run([sys.executable, "-c", script], env=older).returncode == 0


@torch.inference_mode()
def test_a_siglip_tower_gives_the_plain_one_s_vectors_and_leaves_masks_to_it():
    torch.manual_seed(0)
    config = transformers.SiglipTextConfig(
        num_hidden_layers=2, vocab_size=50, eos_token_id=1, bos_token_id=2
    )
    model, tokens = transformers.SiglipTextModel(config).eval(), torch.randint(50, (20, 64))
    mask = (torch.arange(64) < 9).expand(20, 64)
    plain, masked = model(tokens).pooler_output, model(tokens, mask).pooler_output
    siglip.quantise(model, Weights("tiny", None, None, ""), lambda: model(tokens).pooler_output)
    cosines = torch.cosine_similarity(ours := model(tokens).pooler_output, plain)
    assert cosines.min() > 0.995
    assert not ours.equal(plain)
    assert model(tokens, mask).pooler_output.equal(masked)
