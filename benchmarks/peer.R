# Time one fit: Rscript peer.R PACKAGE CALL DATA.csv REPEATS [NAME.csv ...]. The last line printed
# is JSON. Each further file is a graph's edges or a labelled matrix, which the call knows by name.
arguments <- commandArgs(TRUE)
package <- arguments[1]
call <- str2lang(arguments[2])
d <- read.csv(arguments[3], stringsAsFactors = TRUE)
for (file in arguments[-(1:4)]) {
  given <- read.csv(file, row.names = 1, check.names = FALSE)
  if (ncol(given) == 2) {
    labels <- sort(unique(unlist(given)))
    once <- unclass(table(factor(given[[1]], labels), factor(given[[2]], labels), dnn = NULL))
    given <- once + t(once)
  }
  assign(tools::file_path_sans_ext(basename(file)), as.matrix(given))
}
suppressMessages(library(package, character.only = TRUE))
set.seed(1)
cpu <- function() sum(proc.time()[c(1, 2, 4, 5)])

if (package == "brms") {
  # brm() would load rstan to read the draws, so its program and data go straight to CmdStan.
  start <- cpu()
  model <- eval(call)
  model <- c(if (inherits(model, "brmsformula")) list(model) else model, list(data = d))
  code <- do.call(stancode, c(model, backend = "cmdstanr"))
  program <- cmdstanr::cmdstan_model(cmdstanr::write_stan_file(code), force_recompile = TRUE)
  fit <- program$sample(unclass(do.call(standata, model)), seed = 1, chains = 4, refresh = 0)
  draws <- fit$draws()
  seconds <- cpu() - start
  shown <- grep("^(z|L_|lp|Cor_|r_1\\[|hs_local|scales|sdb)", posterior::variables(draws), invert = TRUE)
  ess <- min(apply(draws[, , shown], 3, posterior::ess_bulk), na.rm = TRUE)
  divergences <- sum(fit$diagnostic_summary(quiet = TRUE)$num_divergent)
  result <- list(seconds = seconds, ess = ess, divergences = divergences)
} else {
  repeats <- as.integer(arguments[4])
  if (repeats > 1) invisible(eval(call))
  result <- list(seconds = median(replicate(repeats, {
    start <- cpu()
    eval(call)
    cpu() - start
  })))
}
cat("\n", jsonlite::toJSON(result, auto_unbox = TRUE), "\n", sep = "")
