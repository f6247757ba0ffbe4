import re

import pytest

from distreg.errors import FormulaError
from distreg.families import NAMES
from distreg.families.foreign import SAME, unknown_family
from distreg.terms import parse

# The vocabularies of brms 2.23, mgcv 1.9, gamlss 5.5, glmmTMB 1.1 and Bambi 0.21.
FUNCTIONS = """
    t2 cse me mm mmc gr cor_ar corAR1 corSymm sar fcor mvbind cbind Surv
    pb pbm pbc pbz pvc ps cy lo fp random re ri
    diag us ou gau mat toep rr homdiag propto hetar1 homcs homtoep equalto numFactor
    counts censored constrained truncated weighted exp2 B binary p prop proportion S T hsgp
"""
RESPONSE_TERMS = "vreal vint mi bhaz index subset thres rate cat resp_se resp_cens"
BASES = "bs cp ds gp mrf sc scad sf so sw"
SMOOTH_OPTIONS = "fx m xt id sp pc d np mc knots"
FAMILIES = """
    acat asym_laplace com_poisson cox cratio custom_family dirichlet dirichlet_multinomial
    discrete_weibull frechet gen_extreme_value geometric hurdle_cumulative hurdle_negbinomial
    inverse.gaussian logistic_normal multinomial negbinomial shifted_lognormal sratio wiener xbeta
    zero_inflated_asym_laplace zero_inflated_beta_binomial zero_inflated_negbinomial Beta Gamma
    betabinomial beta_family ordbeta truncated_poisson genpois compois truncated_genpois
    truncated_compois nbinom1 nbinom2 nbinom12 truncated_nbinom1 truncated_nbinom2 t_family
    skewnormal bell ziGamma bcg gaulss cpois ziP Tweedie tw gammals scat gevlss clog cnorm cox.ph
    twlss nb ziplss gumbls ocat negbin betar multinom mvn gfam quasi quasipoisson quasibinomial
    asymmetriclaplace hurdle_negativebinomial negativebinomial laplace t vonmises wald
    zero_inflated_negativebinomial
    BB BCCG BCCGo BCPE BCPEo BCT BCTo BE BEINF BEINF0 BEINF1 BEo BEOI BEZI BI BNB DBI DBURR12 DEL
    DPO EGB2 exGAUS EXP GA GAF GB1 GB2 GEOM GEOMo GG GIG GP GPO GT GU IG IGAMMA JSU JSUo LG LNO LO
    LOGITNO LOGNO LOGNO2 LQNO MN3 MN4 MN5 NBF NBI NBII NET NO NO2 NOF PARETO PARETO1 PARETO1o
    PARETO2 PARETO2o PE PE2 PIG PIG2 PO RG RGE SEP SEP1 SEP2 SEP3 SEP4 SHASH SHASHo SHASHo2 SI
    SICHEL SIMPLEX SN1 SN2 SST ST1 ST2 ST3 ST3C ST4 ST5 TF TF2 WARING WEI WEI2 WEI3 YULE ZABB ZABI
    ZABNB ZAGA ZAIG ZALG ZANBI ZAP ZAPIG ZASICHEL ZAZIPF ZIBB ZIBI ZIBNB ZINBF ZINBI ZIP ZIP2 ZIPF
    ZIPIG ZISICHEL
"""


def message(formula):
    with pytest.raises(FormulaError) as caught:
        parse(formula)
    return caught.value.message


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("y ~ x + {}(z)", FUNCTIONS),
        ("{}(y, z) ~ x", FUNCTIONS.replace("cbind", "")),
        ("y | {}(z) ~ x", RESPONSE_TERMS),
        ("y ~ s(x, bs='{}')", BASES),
        ("y ~ te(x, z, {}=2)", SMOOTH_OPTIONS),
    ],
    ids=["terms", "responses", "response terms", "bases", "options"],
)
def test_another_packages_word_gets_our_spelling_or_a_plain_no(template, names):
    for name in names.split():
        text = message(template.format(name))
        assert re.search("[Ww]rite|not supported", text), name
        assert "Did you mean" not in text, name


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("mvbind(a, b) ~ x", "a formula for each response"),
        ("c(a, b) ~ x", r"trials\(n\)"),
        ("y['yes'] ~ x", r"I\(y == 'yes'\)"),
        ("y | rate(e) ~ x", r"offset\(log"),
        ("y | resp_trials(n) ~ x", r"Write trials\(\)"),
        ("bf(y ~ x, sigma ~ z)", "parts alone"),
        ("list(y ~ s(x), ~ z)", "parts alone"),
        ("y ~ ga(~ s(x))", "terms alone"),
        ("y ~ a * x, a ~ 1, nl = TRUE", r"expression in nl\(\)"),
        ("y ~ splines::ns(x, 3)", "Leave out 'splines::'"),
        ("y ~ {x + z}", r"I\(x \+ z\)"),
        ("y ~ diag(1 + x | g)", r"\(1 \+ x \|\| g\)"),
        ("y ~ exp(pos + 0 | g)", r"Write gp\(x, z"),
        ("y ~ C(g, Treatment('b'))", "ref='b'"),
        ("y ~ C(g, contr.sum)", "not supported"),
        ("y ~ bs(x, df=5, intercept=True)", "not supported"),
        ("y ~ horseshoe(a + b, par_ratio=0.1)", "Write expected="),
        ("y ~ R2D2(a + b)", r"r2d2\(a \+ b\)"),
    ],
)
def test_the_advice_fits_the_word(formula, advice):
    assert re.search(advice, message(formula))


def test_only_a_slip_gets_a_suggestion():
    for typed, meant in [
        ("sqr", "sqrt"),
        ("Log", "log"),
        ("horshoe", "horseshoe"),
        ("pol", "poly"),
    ]:
        assert f"Did you mean {meant!r}" in message(f"y ~ {typed}(x)")
    for word in ["lag", "rank", "diff", "cumsum", "sum", "nchar", "f"]:
        assert "Did you mean" not in message(f"y ~ {word}(x)")


def test_every_foreign_family_is_known():
    assert set(SAME) <= set(NAMES)
    for name in FAMILIES.split():
        assert "Valid:" not in str(unknown_family(name, NAMES)), name


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("nbinom2", "Did you mean 'negative_binomial'"),
        ("nbinom1", "Did you mean 'negative_binomial_1'"),
        ("gengamma", "Did you mean 'generalized_gamma'"),
        ("truncated_compois", r"'com_poisson' with 'y \| trunc"),
        ("nbinom12", "not supported"),
        ("dirichlet_multinomial", "not supported"),
        ("ZIBB", "Did you mean 'zero_inflated_beta_binomial'"),
        ("ZIP", "Did you mean 'zero_inflated_poisson'"),
        ("ziP", "not supported"),
        ("truncated_poisson", r"trunc\(lb=1\)"),
        ("Gamma(link='log')", r"distreg.family\('gamma', "),
        ("negative binomial", "Did you mean 'negative_binomial'"),
        ("poison", "Did you mean 'poisson'"),
        ("cauchy", r"'cauchy'\. Valid: 'gaussian'"),
    ],
)
def test_the_advice_fits_the_family(name, advice):
    assert re.search(advice, str(unknown_family(name, NAMES)))
