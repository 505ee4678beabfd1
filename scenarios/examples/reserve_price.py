"""What a reserve price does to revenue and liquid welfare in a packaged scenario."""

import bidsim

scenario = bidsim.load("first_market").with_changes({"rounds": 5000})

for reserve in (0.0, 0.4, 0.6, 0.8):
    run = scenario.with_changes({"mechanism.reserve": reserve}).run()
    print(
        f"reserve {reserve}  revenue {run.revenue:5.0f}  liquid welfare {run.liquid_welfare:5.0f}"
    )
