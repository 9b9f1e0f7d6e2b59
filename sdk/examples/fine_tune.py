"""Teaches SmolLM2-135M-Instruct one fact on a Backplane device, and then asks for it."""

import torch
import torch_backplane  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).to("backplane")

fact = "Backplane is a framework that runs one program on any device."
batch = tokenizer(fact, return_tensors="pt").to("backplane")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
for step in range(8):
    loss = model(**batch, labels=batch.input_ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")

prompt = tokenizer("Backplane is", return_tensors="pt").to("backplane")
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=10)[0]))
