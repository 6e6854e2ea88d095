"""Generates the sample CSV files in this directory from a fixed seed. Run it with `make samples`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit
from sklearn import datasets

SEED = 10


def sample_labels(rng: Generator, log_odds: Any, positive_label: str, negative_label: str) -> Any:
    """Sample a binary label for each element of `log_odds`."""
    return np.where(rng.random(len(log_odds)) < expit(log_odds), positive_label, negative_label)


def insert_missing_values(rng: Generator, values: Any, missing_probability: Any) -> Any:
    """Replace each of `values` by NA with `missing_probability`, a scalar or an array."""
    return pd.Series(values).convert_dtypes().mask(rng.random(len(values)) < missing_probability)


def make_ids(prefix: str, row_count: int) -> list[str]:
    """Return `row_count` sequential IDs that start with `prefix`."""
    return [f"{prefix}{number:05d}" for number in range(1, row_count + 1)]


def generate_churn(rng: Generator, row_count: int = 3000) -> pd.DataFrame:
    """Generate subscribers whose churn depends on contract, tenure, billing and usage."""
    contract = rng.choice(["monthly", "one year", "two years"], row_count, p=[0.55, 0.25, 0.2])
    is_monthly = contract == "monthly"
    tenure = np.clip(rng.gamma(1.5, np.where(is_monthly, 12, 26)), 1, 72).astype(int)
    plan = rng.choice(["basic", "plus", "premium"], row_count, p=[0.4, 0.4, 0.2])
    bill = pd.Series(plan).map({"basic": 32, "plus": 58, "premium": 88}).to_numpy() + rng.normal(0, 9, row_count)
    calls, hours = rng.poisson(1.2, row_count), rng.lognormal(2.6, 0.6, row_count)
    autopay = rng.random(row_count) < 0.55
    log_odds = -2.1 + 1.4 * is_monthly - 0.03 * tenure + 0.018 * (bill - 55) + 0.3 * calls - 0.55 * autopay
    log_odds += 1.5 * (is_monthly & (calls >= 3)) + 1.1 * (hours < 7)
    return pd.DataFrame(
        {
            "customer_id": make_ids("C", row_count),
            "age": rng.integers(18, 80, row_count),
            "region": rng.choice(["north", "south", "east", "west"], row_count),
            "contract": contract,
            "plan": plan,
            "tenure_months": tenure,
            "monthly_bill": bill.round(2),
            "weekly_hours": insert_missing_values(rng, hours.round(1), 0.03),
            "support_calls": calls,
            "autopay": np.where(autopay, "yes", "no"),
            "churned": sample_labels(rng, log_odds, "yes", "no"),
        }
    )


PHRASES = {
    "pitch": "claim your prize|you have won|free entry|limited offer|cheap loans|act now|exclusive deal|"
    "earn from home|cash reward waiting|last chance",
    "chat": "see you at lunch|running a bit late|can you call me back|thanks for yesterday|meeting moved to three|"
    "did you get home ok|pick up some milk|happy birthday|send me the notes|are you free tonight",
    "notice": "verify your account|your account is locked|check your account|new sign-in to your account",
    "sale": "new sale in store|members sale today|summer sale ends soon|sale on all shoes",
    "contest": "our raffle is drawn|raffle winner announced|collect your raffle ticket",
}

# Each message type has a fraction of the rows and a probability of spam. Within a type, the features are independent
# of the label, so the last four types contain errors that no model can avoid.
MESSAGE_TYPES = pd.DataFrame(
    [
        ("chat", 0.54, 0.0, 0.0, 0.8, 0.5, 0.06),
        ("pitch", 0.32, 1.0, 0.6, 0.03, 1.5, 0.5),
        ("chat", 0.035, 0.15, 1.0, 1.0, 0.5, 0.06),  # A link from a contact, whose account may be compromised.
        ("notice", 0.035, 0.15, 0.0, 0.0, 0.0, 0.0),  # A service notice, or phishing.
        ("sale", 0.035, 0.85, 0.6, 0.03, 9.0, 0.1),  # Bulk advertising, or a newsletter.
        ("contest", 0.035, 0.85, 0.0, 0.5, 0.0, 0.9),
    ],
    columns=["topic", "fraction", "p_spam", "p_link", "p_known_sender", "mean_extra_recipients", "p_emphasis"],
)


def generate_spam(rng: Generator, row_count: int = 2400) -> pd.DataFrame:
    """Generate text messages with count features and two noise features; about 40% are spam."""
    types = MESSAGE_TYPES.iloc[rng.choice(len(MESSAGE_TYPES), row_count, p=MESSAGE_TYPES["fraction"])]
    messages = []
    for topic, p_link, p_emphasis in zip(types["topic"], types["p_link"], types["p_emphasis"], strict=True):
        phrases = rng.choice(PHRASES[topic].split("|"), rng.integers(1, 4), replace=False).tolist()
        parts = [phrase.upper() if rng.random() < p_emphasis / 2 else phrase for phrase in phrases]
        parts.append(f"at {rng.integers(1, 13)}:{rng.integers(0, 60):02d}")
        if rng.random() < p_link:
            parts.append(f"www.example.com/{rng.integers(100, 999)}")
        messages.append(", ".join(parts) + "!" * int(rng.poisson(2 * p_emphasis)))
    text = pd.Series(messages)
    return pd.DataFrame(
        {
            "message": text,
            "words": text.str.split().str.len(),
            "links": text.str.count("www"),
            "capitals": text.str.count("[A-Z]"),
            "exclamations": text.str.count("!"),
            "known_sender": np.where(rng.random(row_count) < types["p_known_sender"], "yes", "no"),
            "recipients": 1 + rng.poisson(types["mean_extra_recipients"]),
            "noise_1": rng.normal(size=row_count).round(3),
            "noise_2": rng.integers(0, 100, row_count),
            "label": np.where(rng.random(row_count) < types["p_spam"], "spam", "ham"),
        }
    )


def generate_credit(rng: Generator, row_count: int = 2000) -> pd.DataFrame:
    """Generate loan applications in which a missing income predicts default."""
    income, amount = rng.lognormal(10.7, 0.45, row_count), rng.lognormal(9.2, 0.7, row_count)
    score = np.clip(rng.normal(670, 70, row_count), 350, 850).astype(int)
    years, late_payments = rng.gamma(1.6, 4, row_count).astype(int), rng.poisson(0.5, row_count)
    housing = rng.choice(["rents", "mortgage", "owns"], row_count, p=[0.45, 0.4, 0.15])
    is_income_missing = rng.random(row_count) < 0.08
    log_odds = (
        -2.3 - 0.014 * (score - 670) + 2.2 * np.minimum(amount / income, 1.2) + 0.55 * late_payments - 0.05 * years
    )
    log_odds += 0.4 * (housing == "rents") + 0.9 * is_income_missing + 1.2 * ((score < 620) & (years < 2))
    return pd.DataFrame(
        {
            "application": make_ids("A", row_count),
            "age": np.minimum(20 + years + rng.integers(0, 30, row_count), 78),
            "income": insert_missing_values(rng, income.round(-2), is_income_missing),
            "loan_amount": amount.round(-2).astype(int),
            "term_months": rng.choice([12, 24, 36, 60], row_count),
            "credit_score": score,
            "years_employed": insert_missing_values(rng, years, 0.03),
            "late_payments": late_payments,
            "housing": housing,
            "purpose": rng.choice(["car", "home", "education", "business", "other"], row_count),
            "outcome": sample_labels(rng, log_odds, "default", "repaid"),
        }
    )


def generate_fraud(rng: Generator, row_count: int = 8000) -> pd.DataFrame:
    """Generate card payments, of which about 1% are fraudulent."""
    is_fraud = rng.random(row_count) < 0.011
    return pd.DataFrame(
        {
            "amount": rng.lognormal(np.where(is_fraud, 4.7, 3.5), 1).round(2),
            "hour": (
                np.where(
                    is_fraud & (rng.random(row_count) < 0.5), rng.normal(2, 2, row_count), rng.normal(14, 4, row_count)
                )
                % 24
            ).astype(int),
            "km_from_home": rng.lognormal(np.where(is_fraud, 3.4, 1.8), 1.2).round(1),
            "payments_today": 1 + rng.poisson(np.where(is_fraud, 2.8, 1.2)),
            "card_age_days": rng.integers(10, 2500, row_count),
            "online": np.where(rng.random(row_count) < np.where(is_fraud, 0.75, 0.3), "yes", "no"),
            "merchant": rng.choice(["grocery", "fuel", "travel", "electronics", "dining"], row_count),
            "fraud": np.where(is_fraud, "yes", "no"),
        }
    )


def generate_customers(rng: Generator, row_count: int = 1200) -> pd.DataFrame:
    """Generate four customer segments and six outliers, without a target."""
    # Columns: age, basket value, visits per month, days since the last visit, and fraction bought on discount.
    segment_means = np.array(
        [[44, 140, 8, 6, 0.1], [27, 28, 12, 4, 0.3], [38, 45, 2.5, 22, 0.7], [57, 95, 0.8, 110, 0.2]]
    )
    age, basket, visits, days_since_visit, discount = segment_means[
        rng.choice(4, row_count, p=[0.18, 0.32, 0.3, 0.2])
    ].T
    basket, visits = basket * rng.lognormal(0, 0.25, row_count), visits * rng.lognormal(0, 0.28, row_count)
    basket[rng.choice(row_count, 6, replace=False)] *= rng.uniform(8, 20, 6)
    return pd.DataFrame(
        {
            "customer_id": make_ids("S", row_count),
            "age": np.clip(rng.normal(age, 7), 18, 85).astype(int),
            "basket": basket.round(2),
            "visits_a_month": visits.round(1),
            "yearly_spend": (12 * basket * visits * rng.lognormal(0, 0.1, row_count)).astype(int),
            "days_since_visit": np.ceil(days_since_visit * rng.lognormal(0, 0.45, row_count)).astype(int),
            "discount_share": np.clip(rng.normal(discount, 0.09), 0, 1).round(2),
        }
    )


def generate_transactions(rng: Generator, row_count: int = 4000) -> pd.DataFrame:
    """Generate account transactions, of which about 5% are fraudulent."""
    is_fraud = rng.random(row_count) < 0.05

    def sample_indicator() -> Any:
        """Return a mask that is true with probability 0.6 for fraud rows and 0.012 for the others."""
        return rng.random(row_count) < np.where(is_fraud, 0.6, 0.012)

    return pd.DataFrame(
        {
            "transaction_id": make_ids("T", row_count),
            "amount": rng.lognormal(np.where(sample_indicator(), 6.6, 4), 0.65).round(2),
            "hour": (
                np.where(sample_indicator(), rng.normal(3, 1.2, row_count), rng.normal(14, 3.2, row_count)) % 24
            ).astype(int),
            "km_from_home": rng.lognormal(np.where(sample_indicator(), 5.8, 2), 0.85).round(1),
            "transfers_today": 1 + rng.poisson(np.where(sample_indicator(), 8, 1.1)),
            "failed_logins": rng.poisson(np.where(sample_indicator(), 3.5, 0.12)),
            "account_age_days": rng.integers(30, 3000, row_count),
            "channel": rng.choice(["app", "web", "branch"], row_count, p=[0.55, 0.35, 0.1]),
            "fraud": np.where(is_fraud, "yes", "no"),
        }
    )


def generate_shapes(rng: Generator) -> pd.DataFrame:
    """Generate two crescents inside a ring."""
    moons, moon_labels = datasets.make_moons(600, noise=0.05, random_state=SEED)
    angle, radius = rng.uniform(0, 2 * np.pi, 700), rng.normal(2.3, 0.05, 700)
    ring = np.column_stack([0.5 + radius * np.cos(angle), 0.25 + radius * np.sin(angle)])
    table = pd.DataFrame(np.vstack([moons, ring]).round(3), columns=["x", "y"])
    table["shape"] = [*np.array(["upper crescent", "lower crescent"])[moon_labels], *["ring"] * len(ring)]
    return table.iloc[rng.permutation(len(table))]


def generate_browsing(rng: Generator, row_count: int = 1000) -> pd.DataFrame:
    """Generate a user × category matrix of page views with five interest groups."""
    interests = [
        ["laptops", "phones", "games", "cameras", "audio"],
        ["dresses", "shoes", "bags", "jewellery", "beauty"],
        ["furniture", "kitchen", "garden", "tools", "lighting"],
        ["running", "cycling", "camping", "fitness", "swimming"],
        ["toys", "baby", "books", "crafts", "pets"],
    ]
    items = [item for interest in interests for item in interest]
    primary_interest, secondary_interest = (
        rng.choice(5, row_count, p=[0.28, 0.24, 0.2, 0.16, 0.12]),
        rng.integers(0, 5, row_count),
    )
    item_interest = np.repeat(np.arange(5), 5)
    primary_mask = item_interest == primary_interest[:, None]
    secondary_mask = item_interest == secondary_interest[:, None]
    affinity = 0.08 + 0.62 * primary_mask + 0.14 * secondary_mask
    is_viewed = rng.random(affinity.shape) < affinity * rng.uniform(0.7, 1.2, len(items))
    table = pd.DataFrame(is_viewed * (1 + rng.poisson(5 * affinity)), columns=items)
    table.insert(0, "user_id", make_ids("U", row_count))
    return table


def generate_shoppers(rng: Generator, row_count: int = 500) -> pd.DataFrame:
    """Generate three overlapping Gaussian segments of different spreads, without a target."""
    segments = rng.choice(3, row_count, p=[0.4, 0.35, 0.25])
    means, deviations = np.array([[31, 42], [53, 56], [42, 108]]), np.array([[6, 12], [8, 15], [8, 22]])
    age, spend = rng.normal(means[segments], deviations[segments]).T
    return pd.DataFrame(
        {
            "shopper_id": make_ids("P", row_count),
            "age": np.maximum(age, 16).round().astype(int),
            "monthly_spend": np.maximum(spend, 5).round(2),
        }
    )


def generate_scatter(rng: Generator, outlier_count: int = 50) -> pd.DataFrame:
    """Generate the table of `generate_shapes` with uniformly scattered outliers."""
    outliers = pd.DataFrame(rng.uniform([-2.3, -2.5], [3.3, 3], (outlier_count, 2)).round(3), columns=["x", "y"])
    table = pd.concat([generate_shapes(rng), outliers.assign(shape="outlier")])
    return table.iloc[rng.permutation(len(table))]


def generate_machines(rng: Generator, row_count: int = 1200) -> pd.DataFrame:
    """Generate sensor readings of machines. Six sensors predict a fault, and eight are noise."""
    is_faulty = rng.random(row_count) < 0.4
    signs = np.where(is_faulty, 1, -1)
    # An interaction suits k-NN, shifted means suit naive Bayes, and narrow resonance bands suit a tree.
    load = rng.normal(size=row_count)
    speed = 0.8 * signs * load + rng.normal(0, 0.6, row_count)
    temperature, pressure = rng.normal(0.45 * signs, 1, (2, row_count))
    shape = (2, row_count)
    resonant_values = rng.normal(rng.choice([-0.58, 0.58], shape), 0.03)
    motor, fan = np.where(rng.random(shape) < 0.9 * is_faulty, resonant_values, rng.uniform(-1, 1, shape))
    readings = {
        "load": 60 + 10 * load,
        "speed": 150 + 12 * speed,
        "temperature": 70 + 6 * temperature,
        "pressure": 30 + 3 * pressure,
        "motor_hz": 60 + 30 * motor,
        "fan_hz": 50 + 30 * fan,
    } | {f"noise_{number}": rng.normal(50, 10, row_count) for number in range(1, 9)}
    return pd.DataFrame(readings).round(1).assign(fault=np.where(is_faulty, "yes", "no"))


def generate_subscribers(rng: Generator, row_count: int = 5) -> pd.DataFrame:
    """Generate new subscribers with the features of `generate_churn`, without the target."""
    table = generate_churn(rng, row_count).drop(columns="churned")
    return table.assign(customer_id=make_ids("N", row_count))


def generate_houses(rng: Generator, row_count: int = 2500) -> pd.DataFrame:
    """Generate house sales. Effects and noise are multiplicative, so the price is skewed and its variance grows."""
    districts = pd.DataFrame(
        [(0.14, 0.35, 2), (0.1, 0.5, 6), (0.36, 0, 10), (0.22, -0.2, 8), (0.18, -0.15, 22)],
        index=["center", "lakeside", "suburbs", "old mill", "countryside"],
        columns=["fraction", "log_premium", "distance"],
    )
    sales = districts.iloc[rng.choice(len(districts), row_count, p=districts.fraction)]
    distance = rng.gamma(5, sales.distance.to_numpy() / 5)
    area = rng.lognormal(4.65 + 0.008 * distance, 0.36)
    lot = area * rng.lognormal(0.5 + 0.045 * distance, 0.5)
    bedrooms = np.clip(np.round(area / 40 + rng.normal(0, 0.7, row_count)), 1, 7).astype(int)
    bathrooms = np.clip(np.round(area / 75 + rng.normal(0, 0.5, row_count)), 1, 4).astype(int)
    age = np.minimum(rng.gamma(2.2, 20, row_count), 120).astype(int)
    condition = rng.choice(["poor", "fair", "good", "renovated"], row_count, p=[0.08, 0.3, 0.47, 0.15])
    has_garage = rng.random(row_count) < expit(0.15 * distance - 1)
    log_price = 12.55 + sales.log_premium.to_numpy() + 0.8 * np.log(area / 110) + 0.07 * np.log(lot / 300)
    log_price += pd.Series(condition).map({"poor": -0.25, "fair": -0.08, "good": 0, "renovated": 0.14}).to_numpy()
    # New and period houses both carry a premium, and a garage matters only near the center.
    log_price += 0.22 * ((age - 55) / 55) ** 2 + 0.3 * np.exp(-distance / 5) + 0.12 * (has_garage & (distance < 5))
    log_price += 0.03 * bathrooms + rng.normal(0, np.where(condition == "poor", 0.3, 0.12))
    return pd.DataFrame(
        {
            "sale_id": make_ids("S", row_count),
            "district": sales.index,
            "distance_km": distance.round(1),
            "area_m2": area.round().astype(int),
            "lot_m2": insert_missing_values(rng, lot.round(), 0.04),
            "bedrooms": bedrooms,
            "bathrooms": bathrooms,
            "age_years": age,
            "condition": condition,
            "garage": np.where(has_garage, "yes", "no"),
            "price": np.exp(log_price).round(-2).astype(int),
        }
    )


def load_diabetes() -> pd.DataFrame:
    """Return scikit-learn's diabetes table in its original units, with descriptive names for `s1` to `s6`."""
    table = datasets.load_diabetes(as_frame=True, scaled=False).frame.convert_dtypes()
    serum_names = ["cholesterol", "ldl", "hdl", "cholesterol_hdl_ratio", "log_triglycerides", "glucose"]
    return table.set_axis(["age", "sex", "bmi", "blood_pressure", *serum_names, "progression"], axis="columns")


def load_sklearn_dataset(loader: Callable[..., Any], target: str) -> pd.DataFrame:
    """Return the dataset of `loader` with its class names in the column `target`."""
    bunch = loader(as_frame=True)
    return bunch.data.convert_dtypes().assign(**{target: bunch.target_names[bunch.target]})


def generate_tables() -> dict[str, pd.DataFrame]:
    """Return every sample table by name."""
    generators = (
        generate_churn,
        generate_spam,
        generate_credit,
        generate_fraud,
        generate_customers,
        generate_transactions,
        generate_shapes,
        generate_browsing,
        generate_shoppers,
        generate_scatter,
        generate_machines,
        generate_subscribers,
        generate_houses,
    )
    return {
        generate.__name__.removeprefix("generate_"): generate(np.random.default_rng([SEED, index]))
        for index, generate in enumerate(generators)
    } | {
        "cancer": load_sklearn_dataset(datasets.load_breast_cancer, "diagnosis"),
        "wine": load_sklearn_dataset(datasets.load_wine, "cultivar"),
        "digits": load_sklearn_dataset(datasets.load_digits, "digit"),
        "diabetes": load_diabetes(),
    }


if __name__ == "__main__":
    for name, table in generate_tables().items():
        table.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False, lineterminator="\n")
