# Writes ordinal_figures.json: maximum likelihood fits by VGAM and ordinal, in distreg's signs.
set.seed(1)
d <- expand.grid(y = 1:4, age = c(40, 50, 60, 70), g = 0:1)
z <- (d$age - 55) / 15
d$n <- rpois(nrow(d), 300 * exp(0.3 * z * (d$y - 2.5) + 0.3 * z * (d$y == 2) + 0.25 * d$g * d$y - 0.2 * d$y))
d$o <- ordered(d$y)
cs <- sprintf("cs[%d]", 1:3)
thresholds <- sprintf("threshold%d", 1:3)

figures <- function(fit, formula, family, options, parameter, term, sign, loglik) {
  list(formula = formula, family = family, options = options, parameter = parameter, term = term,
       estimate = unname(sign * coef(fit)), se = unname(sqrt(diag(vcov(fit)))), loglik = loglik)
}
library(VGAM)
vgam <- function(name, link, theirs, specific) {
  parallel <- if (specific) FALSE ~ 1 + age else TRUE
  fit <- vglm(o ~ age + g, get(name)(link = theirs, parallel = parallel), d, weights = n, epsilon = 1e-10)
  ages <- if (specific) cs else "mu"
  sign <- c(-1, -1, -1, rep(1, length(ages) + 1)) * if (name == "sratio") -1 else 1
  figures(fit, if (specific) "cs(age) + g" else "age + g", name, list(link = link),
          c(thresholds, ages, "mu"), c(rep("Intercept", 3), rep("age", length(ages)), "g"), sign,
          sum(d$n * log(fitted(fit)[cbind(seq_len(nrow(d)), d$y)])))
}
nominal <- ordinal::clm(o ~ g, nominal = ~age, data = d, weights = n)
even <- ordinal::clm(o ~ age + g, ~g, data = d, weights = n, threshold = "equidistant", link = "probit")
fits <- list(
  vgam("cratio", "logit", "logitlink", FALSE),
  vgam("cratio", "cloglog", "clogloglink", FALSE),
  vgam("cratio", "cloglog", "clogloglink", TRUE),
  vgam("sratio", "cloglog", "clogloglink", TRUE),
  vgam("acat", "logit", "loglink", TRUE),
  figures(nominal, "cs(age) + g", "cumulative", list(link = "logit"), c(thresholds, cs, "mu"),
          c(rep("Intercept", 3), rep("age", 3), "g"), c(1, 1, 1, -1, -1, -1, 1), nominal$logLik),
  figures(even, "age + g, disc ~ g", "cumulative", list(link = "probit", thresholds = "equidistant"),
          c("threshold1", "gap", "mu", "mu", "disc"), c("Intercept", "Intercept", "age", "g", "g"),
          c(1, 1, 1, 1, -1), even$logLik)
)
# The gap is on the log scale.
fits[[7]]$se[2] <- fits[[7]]$se[2] / fits[[7]]$estimate[2]
fits[[7]]$estimate[2] <- log(fits[[7]]$estimate[2])
rows <- as.list(d[c("y", "age", "g", "n")])
jsonlite::write_json(list(rows = rows, fits = fits), "ordinal_figures.json", auto_unbox = TRUE, digits = 10)
