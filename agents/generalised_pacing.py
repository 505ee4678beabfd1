from bidsim.agents.bg_pacing import BGPacing
from bidsim.protocol.bidder import Auction, Setting
from bidsim.protocol.plugin import Share


class GeneralisedPacing(BGPacing):
    """A pacer that holds back further while she is ahead of her plan.

    She keeps μ as `BGPacing` does and bids her value while μ = 0. While μ > 0 she bids `restraint`
    × value / (1 + μ), so `restraint=0` sits out until the plan has caught up, and `restraint=1` is
    `BGPacing`. With the paper's update of μ, the guarantee of half the ex-ante optimum holds for
    any such rule (Gaitonde, Li, Light, Lucier and Slivkins, "Budget Pacing in Repeated Auctions:
    Regret and Efficiency without Convergence"), but the guarantee on her own regret does not.

    She has no bid between `restraint` × value and her value. If a reserve or a rival lies in that
    gap, she wins only by bidding her whole value, and at first price she pays it. Her budget then
    buys as little as `restraint` times what `BGPacing` gets. The default of ½ is ours.
    """

    traits = ("gradient_pacer",)

    restraint: Share = 0.5

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self.share_while_pacing = self.restraint

    def bid(self, auction: Auction) -> float:
        return BGPacing.bid(self, auction) * (self.restraint if self.pacing_multiplier > 0 else 1.0)
