# R's answers for tests/test_glm.py. In this folder: Rscript glm.R [seed rows output]
# It needs MASS, nnet, statmod, brglm2 and jsonlite.
given <- commandArgs(TRUE)
if (!length(given)) given <- c(1, 60, "glm.json")
set.seed(as.integer(given[1]))
n <- as.integer(given[2])

d <- data.frame(x = round(runif(n), 2), z = round(rnorm(n), 2), g = sample(rep_len(c("a", "b", "c"), n)))
d <- within(d, {
  w <- round(runif(n, 0.5, 3), 1)
  o <- round(runif(n, 0, 0.3), 2)
  trials <- sample(4:12, n, TRUE)
  s <- rbinom(n, trials, 0.25 + 0.3 * x)
  share <- round(rbeta(n, 2 + 2 * x, 4), 2)
  event <- rbinom(n, 1, plogis(2 * x - 1))
  split <- as.integer(x + z / 4 > 0.5)
  amount <- round(rgamma(n, 8, 8 / (2 + x)), 2)
  count <- rnbinom(n, mu = 5 + 6 * x, size = 3)
  wild <- rnbinom(n, mu = 300, size = 0.08)
  tame <- rnbinom(n, mu = 4000 * exp(x), size = 2000)
  rare <- rpois(n, 1 + x) * (g != "c")
  claim <- round(rgamma(n, rpois(n, 1 + x)), 2)
  kind <- sample(rep_len(c("p", "q", "r"), n))
})

tight <- glm.control(1e-14, 500)
cases <- list()
keep <- function(call, answer) {
  answer <- tryCatch(suppressWarnings(answer), error = function(e) NULL)
  if (!is.null(answer)) cases[[length(cases) + 1]] <<- list(call = call, answer = answer)
}
weights_of <- function(name) if (is.null(name)) rep(1, n) else d[[name]]
summarised <- function(fit) {
  stopifnot(fit$converged)
  list(coef = I(unname(coef(fit))), se = I(unname(sqrt(diag(vcov(fit))))), deviance = fit$deviance,
       null_deviance = fit$null.deviance, aic = fit$aic, df_residual = fit$df.residual)
}
# R's errors use the weights of the step before the last, so each fit is restarted from its own answer.
converged <- function(formula, family, weights) {
  arguments <- list(as.formula(formula), family, d, weights = weights_of(weights), control = tight)
  do.call(glm, c(arguments, list(start = coef(do.call(glm, arguments)))))
}
ordinary <- function(formula, family, link, weights = NULL) {
  keep(list(formula = formula, family = family, link = link, weights = weights), {
    fit <- converged(formula, get(family)(link), weights)
    c(summarised(fit), if (family == "Gamma") list(shape = unname(unlist(MASS::gamma.shape(fit, 100, 1e-12)))))
  })
}

for (link in c("identity", "log", "inverse")) for (family in c("gaussian", "Gamma", "inverse.gaussian"))
  ordinary("amount ~ x + g", family, link, "w")
ordinary("amount ~ x + g", "inverse.gaussian", "1/mu^2")
for (link in c("logit", "probit", "cloglog", "cauchit", "log", "identity"))
  ordinary("cbind(s, trials - s) ~ x + g", "binomial", link)
for (link in c("log", "identity", "sqrt")) ordinary("count ~ x + g + offset(o)", "poisson", link, "w")
ordinary("count ~ 0 + x + offset(o)", "poisson", "log")
ordinary("count ~ x * g", "quasipoisson", "log", "w")
ordinary("amount ~ x + offset(o)", "Gamma", "log")
for (response in c("event", "share", "cbind(s, trials - s)")) for (weights in list(NULL, "w", "trials"))
  ordinary(paste(response, "~ x + offset(o)"), "binomial", "logit", weights)
ordinary("share ~ x + z", "quasibinomial", "probit", "w")

for (power in c(0, 1, 1.1, 1.5, 1.9, 2, 2.5, 4)) {
  formula <- paste(if (power >= 1 && power < 2) "claim" else "amount", "~ x + g + offset(o)")
  keep(list(formula = formula, family = sprintf("tweedie(%g)", power), weights = "w"),
       summarised(converged(formula, statmod::tweedie(power, 0), "w")))
}

overdispersed <- function(formula, link = "log", weights = NULL) {
  keep(list(formula = formula, family = "negative_binomial", link = link, weights = weights), {
    fit <- do.call(MASS::glm.nb, list(as.formula(formula), d, weights = weights_of(weights), link = link,
                                      control = glm.control(1e-12, 200)))
    stopifnot(is.null(fit$th.warn))
    c(summarised(fit), list(theta = fit$theta))
  })
}
for (link in c("log", "sqrt", "identity")) overdispersed("count ~ x + g + offset(o)", link, "w")
overdispersed("wild ~ x")
overdispersed("tame ~ x")

reduced <- function(formula, family, link, weights = NULL) {
  keep(list(formula = formula, family = family, link = link, weights = weights, firth = TRUE), {
    fit <- do.call(glm, list(as.formula(formula), get(family)(link), d, weights = weights_of(weights),
                             method = brglm2::brglmFit, type = "AS_mean", epsilon = 1e-10, maxit = 3000, slowit = 0.5))
    summarised(fit)[c("coef", "se", "deviance")]
  })
}
for (link in c("logit", "probit", "cloglog", "cauchit")) reduced("event ~ x + g + offset(o)", "binomial", link, "trials")
for (link in c("logit", "probit", "cloglog")) reduced("split ~ (x + z) * g", "binomial", link)
reduced("cbind(s, trials - s) ~ x + I(2 * x) + z", "binomial", "logit")
reduced("rare ~ x + g + offset(o)", "poisson", "log", "w")

for (weights in list(NULL, "w")) keep(list(formula = "kind ~ x + g", family = "multinomial", weights = weights), {
  fit <- do.call(nnet::multinom, list(kind ~ x + g, d, weights = weights_of(weights), reltol = 1e-16, maxit = 1000,
                                      Hess = TRUE, trace = FALSE))
  list(coef = c(t(coef(fit))), se = unname(sqrt(diag(vcov(fit)))), deviance = fit$deviance, aic = fit$AIC)
})

json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(10), null = "null", na = "null")
writeLines(c('{"data":', json(as.list(d)), ',"cases": [', paste(sapply(cases, json), collapse = ",\n"), "]}"), given[3])
