"""Language models of two layers with seeded random weights, whose tokens are bytes."""

import gguf
import numpy as np

FAMILIES = ("llama", "qwen2", "qwen3", "qwen3moe")
# The widths are multiples of 256, as the K formats need.
WIDTH, HIDDEN, HEADS, GROUPS, EXPERTS, LAYERS = 256, 512, 4, 2, 4, 2
HEAD = WIDTH // HEADS
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


def write(path, family):
    """Writes an f32 GGUF file. Activations are about 1, so attention and routing are decisive."""
    random = np.random.default_rng(1)
    out = gguf.GGUFWriter(path, family)
    out.add_context_length(1024)
    out.add_embedding_length(WIDTH)
    out.add_feed_forward_length(HIDDEN)
    out.add_block_count(LAYERS)
    out.add_head_count(HEADS)
    out.add_head_count_kv(GROUPS)
    out.add_layer_norm_rms_eps(1e-5)
    if family == "qwen3moe":
        out.add_expert_count(EXPERTS)
        out.add_expert_used_count(2)
        out.add_expert_feed_forward_length(HIDDEN)
    out.add_tokenizer_model("llama")
    out.add_token_list(TOKENS)
    out.add_token_scores([0.0] * len(TOKENS))
    kind = gguf.TokenType
    out.add_token_types([kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256)

    def matrix(name, *shape, gain=1.0):
        values = random.normal(0, gain / np.sqrt(shape[-1]), shape)
        out.add_tensor(f"{name}.weight", values.astype(np.float32))

    def vector(name, length, low=0.5, high=1.5):
        out.add_tensor(name, random.uniform(low, high, length).astype(np.float32))

    matrix("token_embd", len(TOKENS), WIDTH, gain=8)
    matrix("output", len(TOKENS), WIDTH, gain=2)
    vector("output_norm.weight", WIDTH)
    if family == "llama":
        vector("rope_freqs.weight", HEAD // 2, 1, 4)
    for layer in (f"blk.{i}" for i in range(LAYERS)):
        vector(f"{layer}.attn_norm.weight", WIDTH)
        vector(f"{layer}.ffn_norm.weight", WIDTH)
        for name, heads in (("q", HEADS), ("k", GROUPS), ("v", GROUPS)):
            matrix(f"{layer}.attn_{name}", heads * HEAD, WIDTH, gain=1.3)
            if family == "qwen2":
                vector(f"{layer}.attn_{name}.bias", heads * HEAD, -0.5, 0.5)
            if family.startswith("qwen3") and name != "v":
                vector(f"{layer}.attn_{name}_norm.weight", HEAD, 1, 1.6)
        matrix(f"{layer}.attn_output", WIDTH, WIDTH)
        suffix, experts = ("_exps", [EXPERTS]) if family == "qwen3moe" else ("", [])
        if experts:
            matrix(f"{layer}.ffn_gate_inp", EXPERTS, WIDTH, gain=2)
        matrix(f"{layer}.ffn_gate{suffix}", *experts, HIDDEN, WIDTH)
        matrix(f"{layer}.ffn_up{suffix}", *experts, HIDDEN, WIDTH)
        matrix(f"{layer}.ffn_down{suffix}", *experts, WIDTH, HIDDEN)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
