"""A 2-2-1 network learns XOR, one sample at a time, and draws its computation graph.

The run is that of the article "Machine Learning Theory and Practice (12): Neural Networks"
(blog.csdn.net/marvin521/article/details/9886643), from the same starting weights.
"""

import random

import minigrad as mg
from minigrad import losses, nn, optim

XOR = [([0, 0], 0), ([0, 1], 1), ([1, 0], 1), ([1, 1], 0)]

model = nn.MLP(2, [2, 1], "tanh", output="tanh", bias=[True, False])
hidden, output = model.layers
draw = random.Random(0).uniform
hidden.weight.data = [[draw(-0.2, 0.2) for _ in range(2)] for _ in range(2)]
hidden.bias.data = [draw(-0.2, 0.2) for _ in range(2)]
output.weight.data = [[draw(-2, 2)] for _ in range(2)]

opt = optim.LaggedSGD(model.parameters(), lr=0.5, momentum=0.1)
for epoch in range(1000):
    error = 0.0
    for x, y in XOR:
        opt.zero_grad()
        loss = losses.half_sse(model(x), y)
        loss.backward()
        opt.step()
        error += loss.item()
    if epoch % 100 == 0:
        print(f"epoch {epoch:3}  error {error:.10g}")

for x, _ in XOR:
    print(f"{x} -> {model(x).item():.5f}")
for name, parameter in model.named_parameters():
    print(name, parameter.data.round(5).tolist())

mg.draw(loss, "xor.dot", depth=2)
try:
    mg.draw(loss, "xor.svg", depth=2)
    print("The last step's graph is in xor.svg")
except ImportError as problem:  # a slim container lacks what lays a graph out
    print(f"The last step's graph is in xor.dot, but not in xor.svg. {problem}")
