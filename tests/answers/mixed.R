# Writes mixed.json: lme4's answers, fully converged, for the data that tests/test_mixed.py makes too.
suppressMessages(library(lme4))
row <- 1:360
draw <- function(step, at = row) ((at * at * step + at * 17) %% 1009 + 0.5) / 1009
a <- floor(18 * draw(37)^1.5); b <- floor(7 * draw(101)); c <- row %% 3
d <- data.frame(a, b, c, x = draw(211), z = draw(503), f = c("p", "q", "r")[floor(3 * draw(307)) + 1], w = 1 + row %% 4)
eta <- 2 * draw(59, a + 1) + (1 + 2 * draw(83, a + 1)) * d$x + draw(97, b + 1) + draw(131, 3 * a + c + 1) +
  (d$f == "q") * 2 * draw(173, a + 1) - 3
d$y <- eta + 2 * draw(769)
d$hit <- as.numeric(draw(769) < plogis(eta))
d$k <- floor((d$w + 1) * plogis(eta + 3 * draw(769) - 1.5))
d$n <- floor(-log(draw(769)) * exp(1 + eta / 2))
d$gappy <- ifelse(row %% 11 == 0, NA, d$z)
d$g <- ifelse(row %% 13 == 0, NA, a)
for (name in c("a", "b", "c", "g")) d[[name]] <- factor(d[[name]])
cases <- list(
  list("y ~ x + f + (1 | a)"), list("y ~ x + (1 + x | a)"), list("y ~ x + (1 + x | a)", reml = FALSE),
  list("y ~ x + (x || a)"), list("y ~ 0 + x + (0 + x | a)"), list("y ~ x + f + (f | a)"), list("y ~ (1 | a:c)"),
  list("y ~ x + (1 | a/c)"), list("y ~ x + (1 | b/a/c)"), list("y ~ x * f + (x | a) + (1 | b) + (1 | a:c)"),
  list("y ~ x + offset(z) + (1 | a) + (1 | b)", weights = "w"), list("y ~ x + (x | a)", weights = "w", reml = FALSE),
  list("y ~ x + gappy + (gappy | g)"), list("z ~ x + (1 | c) + (1 | b)"), list("y ~ x + (x + z | b)"),
  list("y ~ x + I(2 * x) + (1 | a)"), list("y ~ 0 + (1 | a)"), list("y ~ I(1000 * x + 5000) + (0 + f | a) + (1 | b)"),
  list("hit ~ x + f + (1 | a)", family = "binomial"), list("hit ~ x + (x | a) + (1 | b)", family = "binomial"),
  list("hit ~ x + (1 | a)", family = "binomial", link = "probit"),
  list("cbind(k, w - k) ~ x + (1 | a/c)", family = "binomial", link = "cloglog"),
  list("I(k / w) ~ x + (x || a)", family = "binomial", weights = "w"),
  list("n ~ x + offset(log(w)) + (1 | a) + (1 | b)", family = "poisson"),
  list("n ~ x + (x | a)", family = "poisson", weights = "w"), list("n ~ x + f + (1 | a)", family = "negative_binomial")
)
fitted_by <- function(case, tight) {
  formula <- as.formula(case[[1]])
  d$prior <- if (is.null(case$weights)) 1 else d$w
  control <- do.call(glmerControl, c(tight, tolPwrss = 1e-13))
  suppressMessages(if (is.null(case$family)) {
    lmer(formula, d, REML = is.null(case$reml), weights = prior, control = do.call(lmerControl, tight))
  } else if (case$family == "negative_binomial") {
    # glmer.nb takes no tighter tolerance, so theta is profiled here.
    at <- function(theta) glmer(formula, d, MASS::negative.binomial(exp(theta)), control = control)
    at(optimize(function(theta) -c(logLik(at(theta))), c(-1, 2), tol = 1e-6)$minimum)
  } else {
    glmer(formula, d, do.call(case$family, as.list(case$link)), weights = prior, control = control)
  })
}
answers <- lapply(cases, function(case) {
  fit <- fitted_by(case, list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-9, maxfun = 1e5)))
  # An optimizer can stall where an early variance is zero, so another is tried there.
  for (name in c("nlminbwrap", "Nelder_Mead", "nloptwrap")[isSingular(fit)]) {
    other <- fitted_by(case, list(optimizer = name))
    if (logLik(other) > logLik(fit) + 1e-4) fit <- other
  }
  parts <- as.data.frame(VarCorr(fit))
  effects <- as.data.frame(ranef(fit))
  list(
    formula = case[[1]], options = case[-1], coef = I(unname(fixef(fit))),
    se = I(if (length(fixef(fit))) unname(sqrt(diag(as.matrix(vcov(fit))))) else numeric()),
    loglik = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit), singular = isSingular(fit),
    deviance = if (isREML(fit)) REMLcrit(fit) else deviance(fit), fitted = unname(fitted(fit))[1:8],
    std_dev = I(sort(parts$sdcor[is.na(parts$var2)])), covariance = I(sort(parts$vcov[!is.na(parts$var2)])),
    effects = c(sqrt(mean(effects$condval^2)), sqrt(mean(effects$condsd^2)))
  )
})
writeLines(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = 9), "mixed.json")
