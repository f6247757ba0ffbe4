"""What brms, mgcv, gamlss, glmmTMB and Bambi write in formulas, and what to write here."""

from collections.abc import Iterable
from difflib import SequenceMatcher

from distreg.errors import did_you_mean

# The share of two names' letters that must agree for one to be a slip for the other. It passes a
# wrong letter in a name of four, and stops "mvbind" for "min".
_LEAST_LIKENESS = 0.75


def by_name(table: dict[str, str]) -> dict[str, str]:
    """Return a table whose keys list several names as one with a key for each name."""
    return {name: advice for names, advice in table.items() for name in names.split()}


def slip_for(name: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" if `name` looks mistyped, and "" if it is another word."""

    def is_near(typed: str, choice: str) -> bool:
        if sorted(typed) == sorted(choice):
            return True
        likeness = SequenceMatcher(None, typed, choice).ratio()
        # Two letters more or fewer make another word of a name of three.
        spare = 1 if min(len(typed), len(choice)) <= 3 else 2
        alike = abs(len(typed) - len(choice)) <= spare and likeness >= _LEAST_LIKENESS
        return len(typed) > 2 and alike

    return did_you_mean(name, [x for x in choices if is_near(name.casefold(), x.casefold())])


_BINOMIAL = "Write 'successes | trials(n) ~ ...' for a binomial response."
_COLUMNS = "Write 'cbind(a, b, c) ~ ...' for the response of the multinomial or dirichlet family."
_SEVERAL_RESPONSES = "Write a list with a formula for each response: ['a ~ x', 'b ~ x']."
_REFERENCE = "Write C(g, ref='b') for a factor and its reference level."
_CONTRASTS = f"Contrasts other than with a reference level are not supported. {_REFERENCE}"
_PENALISED = "Write s(x) for a smooth, whose smoothness is estimated."
_PROCESS = "Write gp(x) or gp(x, z) for a Gaussian process. Its basis is chosen for you."
_GRAPH = "Write car(region, W), and pass the graph of neighbours as structures={'W': ...}."

# Codings of a factor, as in S(g), C(g, contr.sum) and C(g, Treatment('b')).
CODINGS = by_name(
    {
        "T Treatment contr.treatment": _REFERENCE,
        "S Sum Helmert Diff Poly contr.sum contr.helmert contr.poly": _CONTRASTS,
    }
)

FUNCTIONS = by_name(
    {
        # Responses
        "cbind": f"{_COLUMNS} {_BINOMIAL}",
        "p prop proportion": _BINOMIAL,
        "mvbind mvbf mvbrmsformula set_rescor": _SEVERAL_RESPONSES,
        "counts": _COLUMNS,
        "Surv": "Write 'time | cens(1 - event) ~ ...' for a censored response.",
        "censored": "Write 'y | cens(c) ~ ...' for a censored response.",
        "truncated": "Write 'y | trunc(lb=0, ub=10) ~ ...' for a truncated response.",
        "constrained": "Bounds on predictions alone are not supported. For a truncated response, "
        "write 'y | trunc(lb=0, ub=10) ~ ...'.",
        "weighted": "Write 'y | weights(w) ~ ...' for weighted rows.",
        # Smooths
        "t2": "Write te(x, z) for a tensor product.",
        "hsgp": _PROCESS,
        "pb ps pbo pbp": "Write s(x, bs='ps') for a P-spline.",
        "pbm": "Write s(x, shape='increasing') or shape='decreasing' for a monotone smooth.",
        "pbc cy cc": "Write s(x, bs='cc', period=12) for a cyclic smooth.",
        "pvc": "Write s(x, by=z) for a coefficient that varies with x.",
        "pbz": "Write s(x, select=True) for a smooth that can shrink to a constant.",
        "cr rcs nsk": "Write s(x, bs='cr') for a penalised cubic spline, or ns(x, 4) for an "
        "unpenalised one.",
        "scs ga ba": _PENALISED,
        "lo loess fp bfp pp fk nn tr": f"This kind of smoother is not supported. {_PENALISED}",
        "polym": "Write poly(x, 2) * poly(z, 2) for a polynomial in two variables.",
        "cse": "Write cs(x) for category-specific effects.",
        # Groups
        "random re": "Write (1 | g) for a group effect.",
        "gr": "Write gr() alone after the bar of a group term: (1 | gr(g, by=arm)).",
        "us": "Write (1 + x | g) for correlated group effects.",
        "diag": "Write (1 + x || g) for uncorrelated group effects.",
        "mm": "Write mm() alone after the bar of a group term: (1 | mm(g1, g2)).",
        "mmc": "A slope's variable cannot differ between a row's groups. Write (1 + x | mm(a, b)).",
        "ou": "Write ar1(time, gr=g), which takes uneven times.",
        "mat gau": "Write gp(x, z, scale=False), with cov='matern32' or another kernel.",
        "propto": "Write (1 | gr(g, cov=A)), and pass the matrix as structures={'A': ...}.",
        "homdiag homcs toep homtoep hetar1 rr equalto": "This covariance of "
        "group effects is not supported. Write (1 + x | g) for a free one, or (1 + x || g) for "
        "no correlation.",
        # Dependence
        "acformula cor_ar cor_ma cor_arma corAR1 corCAR1 corARMA": "Write ar(time, gr=g), or "
        "arma(time, gr=g, p=1, q=1), among the terms.",
        "cor_cosy corCompSymm": "Write cosy(gr=g) among the terms.",
        "corSymm": "Write unstr(visit, gr=g) among the terms.",
        "fcor": "A known covariance of the residuals is not supported. For one of group effects, "
        "write (1 | gr(g, cov=A)).",
        "rw1 rw2": "Write rw(time), or rw(time, order=2).",
        "gmrf icar bym2 besag": _GRAPH,
        "sar": f"Simultaneous autoregressions are not supported. {_GRAPH}",
        # Non-linear predictors
        "nlf": "Write the expression in nl(), and give each of its quantities a part: "
        "'y ~ nl(a * exp(b * x)), a ~ 1, b ~ 1'.",
        "SSasymp SSasympOff SSasympOrig SSbiexp SSfol SSfpl SSgompertz SSlogis SSmicmen "
        "SSweibull": "Write the curve itself, which needs no starting values: "
        "'y ~ nl(top * x / (half + x)), top ~ 1, log(half) ~ 1'.",
        # Shrinkage
        "R2D2": "Write r2d2(a + b) for columns under a prior on R².",
        "lasso ri ridge gnet": "This penalty is not supported. Write horseshoe(a + b) or "
        "r2d2(a + b) to shrink columns.",
        # Factors and columns
        **CODINGS,
        "ordered as.ordered": "Write C(g, levels=['low', 'mid', 'high']) to order levels.",
        "B binary": "Write I(g == 'b') for an indicator of one level.",
        "interaction": "Write a:b for the combinations of two factors.",
        "numFactor": "Write gp(x, z, scale=False) for a process over coordinates.",
        "strata": "Write family=distreg.family('cox', strata='g'). In another family, let a "
        "parameter differ, as in 'time ~ x + g, shape ~ g'.",
        "Q": "Put the column's name in backticks: `body mass`.",
        "cut": "Make the bins in the data, with pandas.cut.",
        "as.numeric as.integer as.double": "Convert the column in the data, with "
        "pandas.to_numeric.",
        "exp2": "Write I(2^x).",
    }
)

# After the response's bar. brms also takes each of these with "resp_" in front.
RESPONSE_TERMS = by_name(
    {
        "mi": "A row without a response is dropped, and predict() estimates it. For a predictor "
        "that is missing, write mi(x) among the terms; for errors in the response, se().",
        "rate": "Write offset(log(exposure)) among the terms for a rate.",
        "subset": "subset() is not supported: filter the rows of the data.",
        "thres cat": "There is one threshold between each two categories that occur. For even "
        "gaps, write family=distreg.family('cumulative', thresholds='equidistant').",
        "index": "index() is not supported.",
        "bhaz": "Write family=distreg.family('cox', k=8, strata='g') for the baseline hazard.",
        "vreal vint": "Further columns for a family of your own are not supported.",
        "censored": "Write cens(c).",
        "truncated": "Write trunc(lb=0, ub=10).",
        "weighted": "Write weights(w).",
        "offset": "An offset goes among the terms: 'y ~ x + offset(log(exposure))'.",
    }
)

# Calls that hold whole formulas.
WRAPPERS = by_name(
    {
        "bf brmsformula lf list formula as.formula Formula bmb.Formula": "Write the parts "
        "alone, with commas between: 'y ~ x, sigma ~ z'.",
        "ga ba re nn tr": "Write the terms alone, as in 'y ~ s(x) + (1 | g)'.",
        "nlf": FUNCTIONS["nlf"],
        "mvbf mvbrmsformula": _SEVERAL_RESPONSES,
    }
)

BASES = by_name(
    {
        "cp": "Write bs='cc' with period= for a cyclic smooth.",
        "bs": "Write bs='ps' for penalised B-splines. A penalty on their derivatives is not "
        "supported.",
        "ds": "Duchon splines are not supported. bs='tp', the thin plate spline, is one of them.",
        "gp": _PROCESS,
        "so sf sw": "Soap film smooths are not supported. s(x, z, scale=False) is a surface with "
        "no boundary.",
        "mrf": _GRAPH,
        "sc scad": "Write shape='increasing', 'decreasing', 'convex' or 'concave'.",
        "t2 tensor": "Write te(x, z) for a tensor product.",
        # From the package scam
        "mpi": "Write shape='increasing'.",
        "mpd": "Write shape='decreasing'.",
        "cx": "Write shape='convex'.",
        "cv": "Write shape='concave'.",
        "micx micv mdcx mdcv": "Two shapes at once are not supported. Give one, as in "
        "shape='increasing'.",
    }
)

_SMOOTH_OPTIONS = {
    "m": "It is only for bs='ad', as the number of sds. For a P-spline's differences, write "
    "bs='ps', order=1. Other orders of basis or penalty are not supported.",
    "fx": "Write ns(x, 4) or bs(x, 6) for a spline with no penalty.",
    "sp lambda": "Fixing the smoothing parameter is not supported. Give the smooth's sd a prior "
    "in priors=.",
    "df": "Write k= for the size of the basis; the degrees of freedom are estimated.",
    "id": "Smooths that share a smoothing parameter are not supported.",
    "pc": "A point constraint is not supported: smooths are centred.",
    "d": "Margins of several variables are not supported: each variable is one margin.",
    "xt np mc full ord": "It is not supported.",
}
_SPLINE_OPTIONS = {
    "Boundary.knots lower_bound upper_bound": "Boundary knots are not supported: they are the "
    "ends of the data.",
    "intercept include_intercept": "A spline with its own intercept is not supported.",
}
_OPTIONS = {
    **dict.fromkeys(["s", "te", "ti"], by_name(_SMOOTH_OPTIONS)),
    **dict.fromkeys(["bs", "ns"], by_name(_SPLINE_OPTIONS)),
    **dict.fromkeys(
        ["C", "factor", "as.factor", "relevel"],
        by_name(
            {
                "contr contrast contrasts": _CONTRASTS,
                "base reference": _REFERENCE,
                "labels exclude": "It is not supported: change the column in the data.",
                "ordered": "Write levels=['low', 'mid', 'high'] for the order.",
            }
        ),
    ),
    "gp": by_name(
        {
            "k c m L": "Leave it out: the basis and its boundary suit the length scale unasked.",
            "gr cmc": "It is not needed.",
        }
    ),
    "cs": by_name({"df spar": "For gamlss's cubic spline, write s(x, bs='cr')."}),
    "mo": {"id": "Effects that share their steps are not supported: each has its own."},
    "car": by_name({"gr M": _GRAPH}),
    **dict.fromkeys(["gr", "mm"], by_name({"pw": "Prior weights are not supported."})),
    "weights": {"scale": "Write type='sampling' for weights whose scale is arbitrary."},
    "trunc": by_name({"lower": "Write lb=.", "upper": "Write ub=."}),
    "horseshoe": by_name(
        {
            "par_ratio scale_global": "Write expected=, the number of columns that matter.",
            "scale_slab": "Write slab_scale=.",
            "df_slab": "Write slab_df=.",
            "df df_global autoscale main": "It is not supported.",
        }
    ),
    "r2d2": by_name(
        {
            "mean_R2": "Write r2=.",
            "prec_R2": "Write r2_std=, the prior sd of R².",
            "cons_D2": "Write concentration=.",
            "autoscale main": "It is not supported.",
        }
    ),
}


def option_advice(function: str, option: str) -> str | None:
    """Return what to do about an option that another package's function of this name has."""
    return _OPTIONS.get(function, {}).get(option)
