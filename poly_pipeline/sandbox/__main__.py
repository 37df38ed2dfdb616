"""The demo's services and a growing chain, for trying commands by hand."""

import time

from poly_pipeline.sandbox.made_up import demo_world, made_up_profiles
from poly_pipeline.sandbox.server import Sandbox

with Sandbox(demo_world(int(time.time()), growing=True)) as sandbox:
    sandbox.gamma.profiles = made_up_profiles(sandbox.world)
    for name, value in {**sandbox.settings(), "POLY_MADE_UP": "true", "NO_PROXY": "127.0.0.1"}.items():
        print(f"export {name}={value}")
    input("Press Enter to stop. ")
