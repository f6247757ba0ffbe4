# Writes r_bases.json, R's figures for simulated numbers:  Rscript tests/bases/make_fixtures.R
library(mgcv)
library(splines)
set.seed(1)

n <- 50
# The thin-plate basis of several variables depends on their scale, so give them ours.
standard <- function(v) (v - mean(v)) / sqrt(mean((v - mean(v))^2))
data <- data.frame(x = standard(rgamma(n, 4)), z = standard(runif(n)), w = standard(rnorm(n)))
data$hour <- c(0, runif(n - 2, 0, 19), 19)
data$tied <- c(rep(0, 20), round(runif(n - 20, 1, 9)))
beyond <- data.frame(x = range(data$x) + c(-1, 2), hour = c(-3, 21.5))

smooth <- function(term, new = data, knots = list(hour = c(0, 24))) {
  built <- smoothCon(term, data, knots, absorb.cons = TRUE, scale.penalty = FALSE)[[1]]
  list(columns = PredictMat(built, new), penalties = built$S)
}
further <- rbind(data[names(beyond)], beyond)
smooths <- list(
  tp = smooth(s(x), further),
  cr = smooth(s(x, bs = "cr", k = 7), further),
  ps1 = smooth(s(x, bs = "ps", k = 8, m = c(2, 1))),
  ps2 = smooth(s(x, bs = "ps")),
  cc = smooth(s(hour, bs = "cc"), further),
  tp2 = smooth(s(x, z)),
  tp3 = smooth(s(x, z, w, k = 16)),
  te = smooth(te(x, z)),
  ti = smooth(ti(x, z)),
  te_ps_cc = smooth(te(x, hour, bs = c("ps", "cc"), k = c(4, 5))),
  ti3 = smooth(ti(x, z, w, k = 3))
)

plain <- function(m) matrix(m, nrow(m))
regression <- suppressWarnings(list(
  bs = plain(bs(data$x, df = 7)),
  bs_default = plain(bs(data$x)),
  bs_linear = plain(bs(data$x, df = 4, degree = 1)),
  bs_knots = plain(bs(data$x, knots = c(0.5, -0.5, 0.5))),
  bs_tied = plain(bs(data$tied, df = 5)),
  ns = plain(predict(ns(data$x, df = 4), further$x)),
  ns_1 = plain(ns(data$x)),
  ns_2 = plain(ns(data$x, df = 2)),
  ns_knots = plain(ns(data$x, knots = c(-0.5, 0.5))),
  ns_tied = plain(ns(data$tied, df = 4))
))

versions <- list(R = as.character(getRversion()), mgcv = as.character(packageVersion("mgcv")))
jsonlite::write_json(
  list(versions = versions, data = data, beyond = beyond, smooths = smooths, regression = regression),
  "tests/bases/r_bases.json", digits = I(11), dataframe = "columns", auto_unbox = TRUE
)
