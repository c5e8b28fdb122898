"""Tiny seeded checkpoints, written by transformers, whose output is varied and depends on attention."""

import copy
from pathlib import Path

import tokenizers
import torch
import transformers

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
TOKENIZER_SIZE = 320
SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
END_TOKEN = SPECIAL_TOKENS.index("<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)

_SHAPE_KEYS = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "head_dim")
_SHAPES = {"llama": (2, 6, 2, 16), "mistral": (2, 6, 3, 16), "qwen2": (3, 3, 1, 32), "qwen3": (2, 4, 2, 32)}
_EMBEDDING_SPREAD = 0.5
_LOGIT_SPREAD = 4.0
_SCORE_SPREAD = 2.5  # of attention scores: a few keys get most of the weight
_CORPUS = (
    "The user asks a question and the assistant writes an answer. The draft proposes a tree of tokens, "
    "and the target checks all of them in one pass. Tell me a story about the sea, then explain in plain "
    "words what happens when there is nothing left to say. Once upon a time there were three little "
    "systems that were thinking about other interesting things, and they counted one, two, three."
)


def write_model(folder, family, *, seed=0, dtype="float32", shard=False, vocab_size=320, **config_overrides):
    """Write a model of one of FAMILIES, with its tokenizer, and return the folder.

    The top token's probability averages about one half. Ids from TOKENIZER_SIZE up are padding that the
    tokenizer does not know, though the model produces them.
    """
    settings = {
        **dict(zip(_SHAPE_KEYS, _SHAPES[family], strict=True)),
        "hidden_size": 96,
        "intermediate_size": 172,
        "vocab_size": vocab_size,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "bos_token_id": None,
        "eos_token_id": END_TOKEN,
        **copy.deepcopy(config_overrides),
    }
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    generator = torch.Generator().manual_seed(seed)
    for name, weight in sorted(model.named_parameters()):
        weight.data = _random_weight(name, weight.shape, model.config, generator)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size="150KB" if shard else "1GB")
    _tokenizer(min(vocab_size, TOKENIZER_SIZE)).save_pretrained(folder)
    return Path(folder)


def write_draft(folder, target_folder, *, noise=0.045, vocab_size=None):
    """Write a copy of a target with `noise` times each tensor's spread added, and return the folder.

    At the default noise it picks the target's greedy token about two times in three. `vocab_size` cuts the
    embeddings or pads them with random rows; the tokenizer stays the target's.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained(target_folder, dtype="auto")
    generator = torch.Generator().manual_seed(0xD4AF7)
    n_target_tokens = model.config.vocab_size
    if vocab_size is not None:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    for name, weight in sorted(model.named_parameters()):
        values = weight.data.float()
        if _is_embedding(name):
            padding = values[n_target_tokens:]
            padding.copy_(_random_weight(name, padding.shape, model.config, generator))
        weight.data.copy_(values + noise * values.std() * torch.randn(values.shape, generator=generator))
    model.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        source = Path(target_folder, name)
        if source.exists():
            Path(folder, name).write_bytes(source.read_bytes())
    return Path(folder)


def _is_embedding(name):
    return "embed_tokens" in name or "lm_head" in name


def _random_weight(name, shape, config, generator):
    normal = torch.randn(shape, generator=generator)
    if _is_embedding(name):
        return _EMBEDDING_SPREAD * normal
    if name.endswith("bias"):
        return 0.2 * normal
    if name == "model.norm.weight":
        # Random signs keep a tied head from favouring the token that it has just read.
        signs = torch.randn(shape, generator=generator).sign()
        return signs * (1 + 0.2 * normal) * _LOGIT_SPREAD / (_EMBEDDING_SPREAD * config.hidden_size**0.5)
    gain = _SCORE_SPREAD if "q_proj" in name or "q_norm" in name else 1.0
    return gain * (1 + 0.2 * normal if "norm" in name else normal / shape[1] ** 0.5)


def _tokenizer(n_tokens):
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=n_tokens,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([_CORPUS], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token=SPECIAL_TOKENS[END_TOKEN],
        chat_template=CHAT_TEMPLATE,
        model_max_length=2048,
    )
