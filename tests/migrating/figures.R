# Writes figures.json: what R's packages make of the models in docs/migrating.md. Run it in this
# folder. The figures are from brms 2.23.0, mgcv 1.9-4, gamlss 5.5-0 and glmmTMB 1.1.14.
suppressMessages({library(mgcv); library(gamlss)})
set.seed(1)
samples <- list(
  real = round(3 + 2 * qt(ppoints(40), 2.5), 2), positive = round(rgamma(40, 4, 2), 2),
  unit = round(rbeta(40, 3, 5), 3), count = rnbinom(40, mu = 3, size = 2) * rbinom(40, 1, 0.8),
  category = sample(1:3, 40, TRUE, c(0.2, 0.3, 0.5)))
samples$amount <- samples$positive * (samples$count > 0)

# Each family's log likelihood of a sample, at parameters in that package's own terms.
likelihoods <- list()
add <- function(name, sample, parameters, value) {
  likelihoods[[name]] <<- list(sample = sample, parameters = parameters, value = as.numeric(value))
}

from_gamlss <- function(name, sample, ...) {
  density <- get(paste0("d", name))
  each <- sapply(samples[[sample]], function(y) density(y, ..., log = TRUE))
  add(paste("gamlss", name), sample, list(...), sum(each))
}
from_gamlss("NO", "real", mu = 2, sigma = 3)
from_gamlss("TF", "real", mu = 2, sigma = 3, nu = 4)
from_gamlss("GA", "positive", mu = 2, sigma = 0.6)
from_gamlss("WEI", "positive", mu = 2, sigma = 1.7)
from_gamlss("BE", "unit", mu = 0.3, sigma = 0.4)
from_gamlss("NBI", "count", mu = 3, sigma = 0.4)
from_gamlss("ZIP", "count", mu = 3, sigma = 0.2)
from_gamlss("ZAP", "count", mu = 3, sigma = 0.2)
from_gamlss("SHASHo", "real", mu = 2, sigma = 3, nu = 0.4, tau = 0.8)
from_gamlss("BCCGo", "positive", mu = 2, sigma = 0.4, nu = 0.5)
from_gamlss("BCTo", "positive", mu = 2, sigma = 0.4, nu = 0.5, tau = 5)
from_gamlss("BCPEo", "positive", mu = 2, sigma = 0.4, nu = 0.5, tau = 1.5)
from_gamlss("BCT", "positive", mu = 2, sigma = 0.4, nu = 0.5, tau = 5)
from_gamlss("MN3", "category", mu = 0.5, sigma = 0.8)

# brms's pointwise log likelihood needs no Stan, given one draw of each parameter.
from_brms <- function(name, sample, ..., label = name, data = list()) {
  y <- samples[[sample]]
  dpars <- lapply(list(...), function(value) matrix(value, 1, length(y)))
  prep <- structure(
    list(ndraws = 1, nobs = length(y), dpars = dpars, data = c(list(Y = y), data),
         family = brms::brmsfamily(name), refcat = 1), class = "brmsprep")
  if (name == "cumulative") prep$thres <- list(thres = matrix(c(-1, 0.5), 1))
  log_lik <- get(paste0("log_lik_", name), asNamespace("brms"))
  add(paste("brms", label), sample, list(...), sum(sapply(seq_along(y), log_lik, prep = prep)))
}
from_brms("gaussian", "real", mu = 2, sigma = 3)
from_brms("student", "real", mu = 2, sigma = 3, nu = 4)
from_brms("gamma", "positive", mu = 2, shape = 3)
from_brms("weibull", "positive", mu = 2, shape = 1.7)
from_brms("beta", "unit", mu = 0.3, phi = 5)
from_brms("negbinomial", "count", mu = 3, shape = 2.5)
from_brms("zero_inflated_poisson", "count", mu = 3, zi = 0.2)
from_brms("hurdle_poisson", "count", mu = 3, hu = 0.2)
from_brms("gen_extreme_value", "real", mu = 2, sigma = 3, xi = 0.1)
from_brms("cumulative", "category", mu = 0.7, disc = 1)
from_brms("categorical", "category", mu2 = 0.4, mu3 = -0.3, data = list(ncat = 3))
from_brms("poisson", "count", mu = 3, label = "censored", data = list(cens = rep(1, 40)))

# mgcv and glmmTMB give the log likelihood of a fit, so these are fits of constants.
from_mgcv <- function(name, sample, family, parts, read) {
  formula <- if (parts == 1) y ~ 1 else c(list(y ~ 1), rep(list(~1), parts - 1))
  fit <- gam(formula, family = family, data = data.frame(y = samples[[sample]]), method = "REML")
  add(paste("mgcv", name), sample, read(fit, unname(as.matrix(fitted(fit))[1, ])), logLik(fit))
}
theta <- function(fit) fit$family$getTheta(TRUE)
from_mgcv("gaulss", "real", gaulss(), 2, \(fit, f) list(first = f[1], second = f[2]))
from_mgcv("scat", "real", scat(), 1, \(fit, f) list(mu = f, nu = theta(fit)[1], sigma = theta(fit)[2]))
from_mgcv("gammals", "positive", gammals(), 2, \(fit, f) list(first = f[1], second = f[2]))
from_mgcv("betar", "unit", betar(), 1, \(fit, f) list(mu = f, theta = theta(fit)))
from_mgcv("nb", "count", nb(), 1, \(fit, f) list(mu = f, theta = theta(fit)))
from_mgcv("ziplss", "count", ziplss(), 2, \(fit, f) list(first = f[1], second = f[2]))
from_mgcv("twlss", "amount", twlss(), 3, \(fit, f) list(first = f[1], second = f[2], third = f[3]))
from_mgcv("gevlss", "real", gevlss(), 3, \(fit, f) list(first = f[1], second = f[2], third = f[3]))
from_mgcv("shash", "real", shash(phiPen = 0), 4,
          \(fit, f) list(first = f[1], second = f[2], third = f[3], fourth = f[4]))
from_mgcv("ocat", "category", ocat(R = 3), 1, \(fit, f) list(mu = f, cuts = theta(fit)))
# The logLik of a multinom fit is not the sum of its log probabilities.
fit <- gam(list(y ~ 1, ~1), family = multinom(K = 2), data = data.frame(y = samples$category - 1))
add("mgcv multinom", "category", list(first = coef(fit)[[1]], second = coef(fit)[[2]]),
    sum(log(predict(fit, type = "response")[1, samples$category])))
add("mgcv tw", "amount", list(mu = 2, p = 1.4, scale = 0.7),
    sum(ldTweedie(samples$amount, mu = 2, p = 1.4, phi = 0.7)[, 1]))

from_glmmTMB <- function(name, sample, family, ...) {
  fit <- glmmTMB::glmmTMB(y ~ 1, data.frame(y = samples[[sample]]), family, ...)
  found <- list(mu = family$linkinv(predict(fit)[1]), sigma = sigma(fit),
                zi = predict(fit, type = "zprob")[1], extra = unname(glmmTMB::family_params(fit)))
  add(paste("glmmTMB", name), sample, Filter(length, found), logLik(fit))
}
from_glmmTMB("t_family", "real", glmmTMB::t_family())
from_glmmTMB("Gamma", "positive", Gamma("log"))
from_glmmTMB("lognormal", "positive", glmmTMB::lognormal())
from_glmmTMB("beta_family", "unit", glmmTMB::beta_family())
from_glmmTMB("nbinom2", "count", glmmTMB::nbinom2())
from_glmmTMB("poisson", "count", poisson(), ziformula = ~1)
from_glmmTMB("truncated_poisson", "count", glmmTMB::truncated_poisson(), ziformula = ~1)
from_glmmTMB("tweedie", "amount", glmmTMB::tweedie())

links <- list(Gamma = Gamma()$link, inverse.gaussian = inverse.gaussian()$link,
              brms_Gamma = brms:::validate_family(Gamma())$link,
              BCT = BCT()$mu.link, BCTo = BCTo()$mu.link)

# Factors
words <- c("b", "A", "a2", "B2", "10", "9")
in_locale <- function(locale) {
  stopifnot(nzchar(Sys.setlocale("LC_COLLATE", "C.UTF-8")))
  icuSetCollate(locale = locale)
  levels(factor(words))
}
rows <- data.frame(x = runif(150), g = rep(c("a", "b", "c"), 50), z = rnorm(150), w = rnorm(150))
rows$y <- sin(4 * rows$x) + (rows$g == "b") * 2 * rows$x^2 + rnorm(150, 0, 0.2)
rows[-2] <- round(rows[-2], 3)
by_ordered <- gam(y ~ g + s(x) + s(x, by = g), data = transform(rows, g = ordered(g)), method = "REML")
dots <- c("y ~ . + I(x^2)", "y ~ . + x:z", "y ~ x + .^2", "y ~ .^2 - w")
factors <- list(
  words = words, sorted = in_locale("en_US"),
  numbers_as_text = levels(factor(c("10", "9", "1"))),
  relevel = levels(relevel(factor(0:2), 2))[1],
  ordered_columns = colnames(model.matrix(~g, list(g = ordered(1:3)))),
  ordered_smooths = sapply(by_ordered$smooth, `[[`, "label"),
  dots = sapply(dots, \(f) labels(terms(as.formula(f), data = rows[c("y", "x", "z", "w")])),
                simplify = FALSE))

# Whole fits, as predictions at some of their rows
nhanes <- read.csv("../../datasets/nhanes.csv")
children <- nhanes[nhanes$age <= 18, ][seq(1, 2000, 5), ]
grunfeld <- transform(read.csv("../../datasets/grunfeld.csv"), firm = factor(firm))
quiet <- gamlss.control(trace = FALSE)
at <- 1:30
both <- function(fit) list(mu = fitted(fit)[at], sigma = fitted(fit, "sigma")[at])
in_mgcv <- fitted(gam(list(height ~ s(age), ~age), family = gaulss(), data = children))
fits <- list(
  gaulss = list(mu = in_mgcv[at, 1], sigma = 1 / in_mgcv[at, 2]),
  pb = both(gamlss(height ~ pb(age), sigma.formula = ~age, family = NO, data = children, control = quiet)),
  pbm = both(gamlss(height ~ pbm(age), sigma.formula = ~age, data = children, control = quiet)),
  BCT = both(gamlss(weight ~ age, family = BCT, data = children, control = quiet)),
  random = both(gamlss(log(invest) ~ log(value) + random(firm), data = grunfeld, control = quiet)),
  ordered_by = list(mu = fitted(by_ordered)[at]),
  unscaled = list(mu = fitted(gam(y ~ s(x, z), data = rows, method = "REML"))[at]))

# The standard error of a slope under each package's weights=
weighted <- transform(rows, n = rep(c(2, 5, 30, 11, 20), 30), site = rep(1:10, each = 15))
second <- function(covariance) sqrt(as.matrix(covariance)[2, 2])
in_glm <- glm(exp(y) ~ x, Gamma(), weighted, weights = n)
weights <- list(
  lm = second(vcov(lm(y ~ x, weighted, weights = n))),
  glm = second(vcov(in_glm, dispersion = MASS::gamma.dispersion(in_glm))),
  mgcv = second(vcov(gam(y ~ x, data = weighted, weights = n))),
  lme4 = second(vcov(lme4::lmer(y ~ x + (1 | site), weighted, weights = n))),
  gamlss = second(vcov(gamlss(y ~ x, data = weighted, weights = n, control = quiet))),
  glmmTMB = second(vcov(glmmTMB::glmmTMB(y ~ x, weighted, weights = n))$cond))

figures <- list(weights = weights, samples = samples, likelihoods = likelihoods, links = links, factors = factors,
                rows = as.list(rows), fits = lapply(fits, lapply, \(x) signif(unname(x), 6)))
lines <- sprintf('"%s": %s', names(figures), sapply(figures, jsonlite::toJSON, auto_unbox = TRUE, digits = I(10)))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "figures.json")
