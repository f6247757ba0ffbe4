# Writes figures.json: log densities and cdfs from gamlss.dist, mgcv and RWiener.
# Run it in this folder.
library(gamlss.dist)
figures <- list()
add <- function(name, r_name, y, theirs, ours = theirs) {
  at <- function(prefix, ...) do.call(paste0(prefix, r_name), c(list(y), theirs, list(...)))
  figures[[length(figures) + 1]] <<- list(
    family = name, parameters = ours, y = y, logpdf = at("d", log = TRUE), cdf = at("p"))
}
y <- c(0.9, 2, 3.1, 4.5, 11)
for (nu in c(-2.5, -0.3, 0, 1e-3, 1.7)) {
  add("bccg", "BCCGo", y, list(mu = 3, sigma = 0.4, nu = nu))
  add("bct", "BCTo", y, list(mu = 3, sigma = 0.4, nu = nu, tau = 3.5))
  add("bcpe", "BCPEo", y, list(mu = 3, sigma = 0.4, nu = nu, tau = 1.3))
}
add("bcpe", "BCPEo", y[1:4], list(mu = 3, sigma = 0.5, nu = 0.8, tau = 5))
add("shash", "SHASHo", y - 4, list(mu = 1, sigma = 3, nu = -0.7, tau = 1.4))
add("shash", "SHASHo", y - 4, list(mu = -1, sigma = 0.5, nu = 0.4, tau = 0.5))
k <- c(0, 1, 2, 5, 12)
add("zero_inflated_poisson", "ZIP", k, list(mu = 3, sigma = 0.2), list(mu = 3, zi = 0.2))
add("hurdle_poisson", "ZAP", k, list(mu = 0.7, sigma = 0.2), list(mu = 0.7, hu = 0.2))
add("zero_inflated_negative_binomial", "ZINBI", k, list(mu = 3, sigma = 0.5, nu = 0.2),
    list(mu = 3, alpha = 2, zi = 0.2))
add("hurdle_negative_binomial", "ZANBI", k, list(mu = 3, sigma = 0.5, nu = 0.2),
    list(mu = 3, alpha = 2, hu = 0.2))
add("zero_inflated_binomial", "ZIBI", k, list(bd = 12, mu = 0.3, sigma = 0.2),
    list(trials = 12, mu = 0.3, zi = 0.2))
add("hurdle_gamma", "ZAGA", c(0, y), list(mu = 3, sigma = 0.5, nu = 0.2),
    list(mu = 3, shape = 4, hu = 0.2))
p <- c(0.02, 0.4, 0.9)
add("zero_inflated_beta", "BEZI", c(0, p), list(mu = 0.3, sigma = 5, nu = 0.2),
    list(mu = 0.3, phi = 5, zi = 0.2))
add("one_inflated_beta", "BEOI", c(p, 1), list(mu = 0.3, sigma = 5, nu = 0.2),
    list(mu = 0.3, phi = 5, oi = 0.2))
add("zero_one_inflated_beta", "BEINF", c(0, p, 1), list(mu = 0.3, sigma = 0.5, nu = 0.25, tau = 0.75),
    list(mu = 0.3, phi = 3, zoi = 0.5, coi = 0.75))
for (nu in c(0.7, 2, 6)) add("power_exponential", "PE", y - 4, list(mu = 1, sigma = 4, nu = nu))
add("johnson_su", "JSU", y - 4, list(mu = 1, sigma = 3, nu = -0.7, tau = 1.4))
add("johnson_su", "JSU", y - 4, list(mu = -1, sigma = 2, nu = 2, tau = 0.7))
add("skew_t", "SST", y - 4, list(mu = 1, sigma = 3, nu = 0.5, tau = 2.4))
add("skew_t", "SST", y - 4, list(mu = -1, sigma = 2, nu = 1.7, tau = 25))
add("zero_inflated_beta_binomial", "ZIBB", k, list(bd = 12, mu = 0.3, sigma = 0.25, nu = 0.2),
    list(trials = 12, mu = 0.3, phi = 4, zi = 0.2))
for (phi in c(1.21, 4, 400)) {
  add("generalized_poisson", "GPO", k, list(mu = 3, sigma = (sqrt(phi) - 1) / 3),
      list(mu = 3, phi = phi))
}
# A negative time is a decision for the lower boundary.
for (p in list(c(0.8, 1.6, 0.3, 0.45), c(-2.5, 0.9, 0.15, 0.7), c(0, 3, 0.4, 0.2))) {
  t <- p[3] + c(0.05, 0.2, 0.7, 1.5)
  density <- function(side) sapply(t, RWiener::dwiener, p[2], p[3], p[4], p[1], side, TRUE)
  by <- function(t, side) sapply(t, RWiener::pwiener, p[2], p[3], p[4], p[1], side)
  figures[[length(figures) + 1]] <- list(
    family = "wiener", y = c(-t, t), logpdf = c(density("lower"), density("upper")),
    parameters = list(mu = p[1], bs = p[2], ndt = p[3], bias = p[4], signed = TRUE),
    cdf = by(1000, "lower") + c(-by(t, "lower"), by(t, "upper")))
}
for (power in c(1.05, 1.5, 1.95)) for (phi in c(0.01, 0.3, 4)) {
  figures[[length(figures) + 1]] <- list(
    family = "tweedie", parameters = list(mu = 3, phi = phi, power = power), y = c(0, y),
    logpdf = mgcv::ldTweedie(c(0, y), mu = 3, p = power, phi = phi)[, 1])
}
lines <- sapply(figures, jsonlite::toJSON, auto_unbox = TRUE, digits = I(12))
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "figures.json")
