# Writes model_matrices.json: R's model.matrix() for some formulas. Run it in this folder.
library(splines)
set.seed(1)
d <- expand.grid(g = c("a", "b", "c"), h = c("u", "v"), k = c("p", "q"), copy = 1:2)[1:3]
d$x <- round(runif(24, 1, 9), 1)
d$z <- round(rnorm(24), 1)
formulas <- c(
  "x + g", "0 + g + h", "g + h - 1", "x * g", "g * h", "x:g", "x + x:g", "g / x", "g / h",
  "0 + g:h", "0 + g + x:g", "(g + h + k)^2", "g * h * k", "g * h * k - g:h:k", "x * z * h",
  "(g + h) / x", "h + g %in% h", "z:x + g", "poly(x, 3)", "poly(x, 2, raw = TRUE)",
  "h * poly(x, 2)", "bs(x, 5)", "ns(x, 3)", "bs(x, knots = c(3, 5), degree = 2)", "h:ns(x, 2)",
  "scale(x) + I(-z^2)", "scale(x, center = FALSE)", "I(x > 4) + log(x, 2)",
  "relevel(g, ref = 'b')", "I(x %% 2 * 3) + I(2^-z)", "I(x - median(x)) + I(z / sd(z))",
  "ifelse(z > 0 & !x > 6, x, 0) + pmax(z, 0)", "I(g %in% c('a', 'c'))"
)
matrices <- lapply(formulas, function(f) unname(t(model.matrix(as.formula(paste("~", f)), d))))
jsonlite::write_json(
  list(data = as.list(d), matrices = setNames(matrices, formulas)), "model_matrices.json", digits = 10
)
