"""One solver for the fractional optimum and the first-price equilibrium. It solves

    maximise  Σ_i min(target_i, won_i) + log_weight_i × ln(won_i)

where won_i is the value of bidder i's shares of the slots. Liquid welfare has her budget as
`target`, and the equilibrium has it as `log_weight`. The dual has one multiplier in [0, 1] a
bidder: each slot goes to the highest bids, multiplier × value, and each bidder wins
target + log_weight / multiplier, or less if her multiplier is 1, or more if it is 0.

`guessing` estimates the multipliers by `annealing` on samples, `screening` settles the auctions
that the guess decides, `interior` shares out the rest, and `total_price` checks the result against
every auction that it could decide otherwise. `search` takes these steps in turn.
"""
