"""Published figures for public data sets, from the files through a market."""

import numpy as np
import pytest

import bidsim
from bidsim.agents import BGPacing, Truthful
from bidsim.market.arrivals import Poisson
from bidsim.market.values import Uniform
from bidsim.mechanisms import FirstPrice, SecondPrice
from bidsim.protocol.bidder import Bidder
from bidsim.scenarios.data import CampaignFile, Keywords, Log, Matrix, Prices, TrafficFile


def revenues(dataset):
    """The sums of each auction's highest and second highest value."""
    bidders = [Truthful() for _ in range(dataset.values.shape[1])]
    return [
        bidsim.Market(bidders, mechanism, dataset.values).run().revenue
        for mechanism in (FirstPrice(), SecondPrice())
    ]


def test_adwords_revenue(data):
    columns = {"bidder": 0, "keyword": "Keyword", "value": "Bid Value", "budget": "Budget"}
    source = Keywords("bidder_dataset.csv", arrivals="queries.txt", columns=columns)
    dataset = source.read(data / "adwords")
    assert dataset.values.shape == (23_945, 100)
    assert len(dataset.values.segment_names) == 99
    bidders = [Truthful(budget=each, when_short="skip") for each in dataset.parameters["budget"]]
    run = bidsim.Market(bidders, FirstPrice(ties="first"), dataset.values).run()
    assert run.revenue == pytest.approx(16_734.60, abs=1e-6)


def test_adx_sums(data):
    dataset = Matrix("adx/pub1-sample.txt").read(data)
    assert dataset.values.shape == (100_000, 6)
    assert revenues(dataset) == pytest.approx([279_656_342.55, 14_807_425.26], abs=0.005)
    campaigns = CampaignFile("adx/pub1-budgets.csv", columns={"bidder": "advertiser"}).read(data)
    assert list(campaigns.parameters) == list("123456")


@pytest.mark.parametrize("time", [False, "bidtime"])  # an auction's bids are days apart
def test_ebay_sums(data, time):
    columns = {"auction": "auctionid", "value": "bid", "time": time}
    dataset = Log("ebay/palm.csv", columns=columns, time_unit="days").read(data)
    assert dataset.values.shape == (343, 1752)
    assert revenues(dataset) == pytest.approx([78_342.67, 72_261.23], abs=0.005)


class WholeNumberBidder(Bidder):
    """The linear bidder of Cai et al.'s replay, who bids whole numbers up to 300."""

    kind = ""
    scale: float

    def bid(self, auction):
        return min(np.floor(auction.value * self.scale), 300.0)


@pytest.mark.parametrize(
    ("scale", "published"),
    [(19689072 / 1386, (14_752, 48, 307_751)), (10 / (1386 / 312437), (32_208, 71, 203_610))],
)
def test_ipinyou_table(data, scale, published):
    source = Prices("ipinyou/2997.test.theta.txt", columns={"clicks": 0, "price": 1, "value": 2})
    bidder = WholeNumberBidder(budget=1969, scale=scale)
    run = bidsim.Market([bidder], SecondPrice(), source.read(data).values, period=1000).run()
    assert (run.wins[0], run.outcomes["clicks"][0], run.spend[0]) == published


def test_a_week_of_avito_traffic(data):
    columns = {"weekday": "dow", "hour": "hour", "traffic": "traffic_share"}
    reader = TrafficFile("traffic/traffic_share.csv", columns=columns)
    curve = np.array(reader.read(data))
    day = curve.reshape(7, 24).mean(axis=0)
    assert day.max() / day.min() == pytest.approx(9.28, abs=0.005)
    assert reader.replace(where={"region_id": 645530}).read(data)[:2] == (0.001704, 0.000917)

    arrivals = Poisson(duration="1 week", rate=500, curve=tuple(curve))
    bidders = [BGPacing(budget=500) for _ in range(4)]
    market = bidsim.Market(bidders, SecondPrice(), Uniform(), arrivals=arrivals, period="daily")
    counts = np.bincount(market.timeline(seed=1).times[:-1].astype(int))
    expected = 500 * curve / curve.mean()
    assert (abs(counts - expected) < 4.5 * np.sqrt(expected)).all()  # 168 Poisson counts
    spend = market.run(seed=1).spend
    assert (spend <= 7 * 500).all()
    assert (spend > 6 * 500).all()  # budgets bind, and were renewed on each day
