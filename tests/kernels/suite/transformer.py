"""A transformer block as PyTorch users write it, whose kernels come from PyTorch and torch.compile."""

BATCH, SEQUENCE, WIDTH, HEADS = 8, 512, 768, 12


def step(compiled, dtype):
    """Return a callable that runs one forward and backward pass, and returns the loss as a tensor on the GPU.

    `dtype` is a torch dtype or its name. With `compiled`, the first call compiles.
    """
    import torch
    from torch import nn
    from torch.nn import functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention_norm = nn.LayerNorm(WIDTH)
            self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
            self.projection = nn.Linear(WIDTH, WIDTH)
            self.mlp_norm = nn.LayerNorm(WIDTH)
            self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
            self.dropout = nn.Dropout(0.1)

        def forward(self, x):
            parts = self.qkv(self.attention_norm(x)).split(WIDTH, dim=-1)
            q, k, v = (part.view(BATCH, SEQUENCE, HEADS, -1).transpose(1, 2) for part in parts)
            attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.dropout(self.projection(attended.transpose(1, 2).reshape(x.shape)))
            return x + self.dropout(self.mlp(self.mlp_norm(x)))

    if isinstance(dtype, str):
        dtype = getattr(torch, dtype)
    torch.manual_seed(0)
    block = Block().to("cuda", dtype)
    x = torch.randn(BATCH, SEQUENCE, WIDTH, device="cuda", dtype=dtype, requires_grad=True)

    def mean_square(x):
        return block(x).float().square().mean()

    forward = torch.compile(mean_square) if compiled else mean_square

    def call():
        # Without this, later calls would launch extra kernels to accumulate the gradients.
        block.zero_grad(set_to_none=True)
        x.grad = None
        loss = forward(x)
        loss.backward()
        return loss.detach()

    return call
