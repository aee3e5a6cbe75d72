"""Writes a Llama with random weights: `tiny_llama.py FILE LAYERS WIDTH HEADS`."""

import sys

import gguf  # type: ignore[import-not-found]
import numpy  # type: ignore[import-not-found, unused-ignore]

LAYERS, WIDTH, HEADS = map(int, sys.argv[2:])
HIDDEN = WORDS = 2 * WIDTH

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(256)
writer.add_embedding_length(WIDTH)
writer.add_block_count(LAYERS)
writer.add_feed_forward_length(HIDDEN)
writer.add_head_count(HEADS)
writer.add_head_count_kv(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_vocab_size(WORDS)
writer.add_tokenizer_model("llama")
writer.add_token_list([f"w{number}" for number in range(WORDS)])
writer.add_token_scores([0.0] * WORDS)

shapes: dict[str, tuple[int, ...]] = {
    "token_embd": (WORDS, WIDTH),
    "output_norm": (WIDTH,),
    "output": (WORDS, WIDTH),
}
for layer in range(LAYERS):
    for name in ("attn_norm", "ffn_norm"):
        shapes[f"blk.{layer}.{name}"] = (WIDTH,)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output"):
        shapes[f"blk.{layer}.{name}"] = (WIDTH, WIDTH)
    for name in ("ffn_gate", "ffn_up"):
        shapes[f"blk.{layer}.{name}"] = (HIDDEN, WIDTH)
    shapes[f"blk.{layer}.ffn_down"] = (WIDTH, HIDDEN)

random = numpy.random.default_rng(0)
for name, shape in shapes.items():
    writer.add_tensor(f"{name}.weight", random.normal(0, 0.05, shape).astype(numpy.float32))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
