"""Writes a two-layer Llama with random weights, which is all that llama-bench needs."""

import sys

import gguf  # type: ignore[import-not-found]
import numpy  # type: ignore[import-not-found, unused-ignore]

LAYERS, WIDTH, HIDDEN, HEADS, WORDS = 2, 256, 512, 4, 512

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(256)
writer.add_embedding_length(WIDTH)
writer.add_block_count(LAYERS)
writer.add_feed_forward_length(HIDDEN)
writer.add_head_count(HEADS)
writer.add_head_count_kv(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_vocab_size(WORDS)
writer.add_tokenizer_model("no_vocab")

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
