"""timm's ResNet-18 and transformers' BERT and Llama, at small sizes, beside the CPU."""

import copy

import timm
import torch
import transformers

SIZES = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}


def resnet():
    model = timm.create_model("resnet18", num_classes=10, zero_init_last=False)
    images, labels = torch.randn(4, 3, 64, 64), torch.randint(10, (4,))

    def step(model, device):
        logits = model(images.to(device))
        return logits, torch.nn.functional.cross_entropy(logits, labels.to(device))

    return model, step


def language_step():
    tokens = torch.randint(3, 96, (3, 12))
    mask = torch.arange(12) < torch.tensor([[12], [9], [5]])

    def step(model, device):
        given = tokens.to(device)
        result = model(given, attention_mask=mask.to(device).long(), labels=given)
        return result.logits, result.loss

    return step


def bert():
    dropouts = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(**SIZES, num_attention_heads=4, **dropouts)
    return transformers.BertForMaskedLM(config), language_step()


def llama():
    config = transformers.LlamaConfig(
        **SIZES,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=False,
        initializer_range=0.2,
    )
    return transformers.LlamaForCausalLM(config), language_step()


def expect_close(ours, theirs, share=1e-4, least=1e-6):
    bound = share * theirs.abs().max().item() + least
    torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=bound)


def align_rectifiers(ours, theirs):
    """Rounding puts about one input in a million on the other side of a ReLU's kink, which changes
    gradients by percents. So the CPU's ReLUs compare their inputs with ours, and then take ours."""
    inputs = []

    def take(_, given):
        our = inputs.pop(0)
        expect_close(our, given[0])
        return our + (given[0] - given[0].detach())

    for our, their in zip(ours.modules(), theirs.modules(), strict=True):
        if isinstance(our, torch.nn.ReLU):
            our.register_forward_pre_hook(lambda _, given: inputs.append(given[0].detach().cpu()))
            their.register_forward_pre_hook(take)


def check_training(name):
    """Outputs, gradients, and the parameters and buffers after each of two AdamW steps."""
    torch.manual_seed(0)
    theirs, step = globals()[name]()
    ours = copy.deepcopy(theirs).to("backplane")
    align_rectifiers(ours, theirs)
    # Adam divides by the gradient's size, so a small epsilon would magnify rounding near 0.
    optimizers = [torch.optim.AdamW(model.parameters(), eps=1e-2) for model in (ours, theirs)]
    for _ in range(2):
        results = [step(ours, "backplane"), step(theirs, "cpu")]
        for our, their in zip(*results, strict=True):
            expect_close(our, their)
        for optimizer, (_, loss) in zip(optimizers, results, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        for our, their in zip(ours.parameters(), theirs.parameters(), strict=True):
            expect_close(our.grad, their.grad, 1e-3)
        for our, their in zip(
            ours.state_dict().values(), theirs.state_dict().values(), strict=True
        ):
            expect_close(our, their)


def check_generation():
    torch.manual_seed(0)
    theirs = llama()[0].eval()
    ours = copy.deepcopy(theirs).to("backplane")
    prompt = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]])

    def generate(model, **options):
        given = prompt.to(model.device)
        lengths = {"min_new_tokens": 8, "max_new_tokens": 8, "pad_token_id": 0}
        return model.generate(
            given, attention_mask=(given != 0).long(), **lengths, **options
        ).tolist()

    assert generate(ours) == generate(theirs)
    assert generate(ours, num_beams=3) == generate(theirs, num_beams=3)
    sampling = {"do_sample": True, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2}
    samples = [(torch.manual_seed(seed), generate(ours, **sampling))[1] for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]


def check_all():
    for name in ("resnet", "bert", "llama"):
        check_training(name)
    check_generation()
    print("fallbacks:", torch.backplane.fallbacks(), torch.backplane.plugin_fallbacks())
