"""python -m tests.support.zoo NAME... prints each model's path, making it if need be. With no names it lists them."""

import sys

from tests.support import zoo

for name in sys.argv[1:]:
    print(zoo.path(name), flush=True)
if len(sys.argv) == 1:
    print("\n".join(sorted(zoo.recipes())))
