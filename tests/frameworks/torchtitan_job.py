"""torchtitan's debug model with FSDP2 and its own Grain loader, as a script or as a recipe for `torchtitan.train`.

The emulated device does no arithmetic, so attention is replaced, and compilation and CUDA graphs are off.
"""

import os
from dataclasses import dataclass

import grain
import numpy as np
from orders import HOME, read_sample
from torchtitan.components.data import SingleDatasetConfig
from torchtitan.components.data.dataset import TextSequence
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.models.common.attention import VarlenInnerAttention
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

LENGTH = 16


class Text:
    def build(self):
        return self

    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        read_sample(int(os.environ["RANK"]))
        return TextSequence(input_ids=np.arange(LENGTH), labels=np.arange(LENGTH))


class NoTokenizer(BaseTokenizer):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseTokenizer.Config):
        pass

    def __init__(self, config, tokenizer_path):
        super().__init__()

    encode = decode = get_vocab_size = None


def tiny():
    VarlenInnerAttention.__init__ = lambda self, config: super(VarlenInnerAttention, self).__init__()
    VarlenInnerAttention.forward = lambda self, q_THK, k_THK, v_THV, **_: q_THK + k_THK + v_THV
    VarlenInnerAttention.Config.build_attention_metadata = lambda *_, **__: None
    config = llama3_debugmodel(LENGTH)
    config.model.layers, config.model.local_compile_regions = config.model.layers[:1], []
    config.training.num_tokens_per_microbatch_per_dp_rank, config.training.steps = LENGTH, 10**6
    config.training.disable_cuda_graphs, config.activation_remat = True, None
    config.dataloader.dataset = SingleDatasetConfig(source=Text())
    config.dataloader.read_options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=1)
    config.tokenizer, config.dump_folder = NoTokenizer.Config(), str(HOME / "outputs")
    return config


if __name__ == "__main__":
    trainer = tiny().build()
    trainer.train()
