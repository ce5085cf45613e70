# Writes inference.json: small data sets, and R's answers for them. Run from this folder with Rscript.
suppressMessages({library(sandwich); library(car); library(MASS); library(nnet); library(jsonlite)})
set.seed(1)
n <- 36
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 3), 2), g = rep(c("a", "b", "c"), n / 3),
                firm = rep(1:9, each = 4), year = sample(5, n, TRUE), w = sample(3, n, TRUE), trials = sample(3:9, n, TRUE))
eta <- 0.4 * d$x + 0.2 * d$z + 0.3 * (d$g == "b")
d <- within(d, {
  y <- round(eta + rnorm(n), 2); amount <- round(rgamma(n, 6, 6 / exp(eta)), 2); count <- rpois(n, exp(eta))
  wide <- rnbinom(n, 2, mu = exp(eta + 1)); yes <- rbinom(n, 1, plogis(eta - 0.5)); won <- rbinom(n, trials, plogis(eta - 0.5))
  claim <- amount * (count > 0); class <- sample(c("p", "q", "r"), n, TRUE)
  w0 <- replace(w, c(2, 11), 0); gap <- replace(z, c(3, 20), NA); twice <- 2 * x
})
case <- function(formula, family = "lm", link = NULL, weights = NULL) {
  tight <- glm.control(if (grepl("twice", formula)) 1e-10 else 1e-14, 200)  # R's test for aliasing tightens with it
  rows <- d
  rows$prior <- if (is.null(weights)) 1 else d[[weights]]
  # Rows of weight zero do not count in regressa; sandwich would count them in HC1 and in the clusters.
  used <- rows$prior > 0 & complete.cases(rows[all.vars(as.formula(formula))])
  rows <- rows[used, ]
  f <- as.formula(formula)
  kind <- switch(family, lm = NULL, negative_binomial = NULL, gamma = Gamma(link), inverse_gaussian = inverse.gaussian(link),
                 "tweedie(1.5)" = statmod::tweedie(1.5, 0), do.call(family, list(link)))
  if (family == "negative_binomial") kind <- negative.binomial(glm.nb(f, rows, control = glm.control(1e-12, 200))$theta)
  fit <- if (family == "lm") lm(f, rows, weights = prior) else do.call(glm, list(formula = f, family = kind, data = rows, weights = rows$prior, control = tight))
  # R's errors use the weights of the step before the last, so it starts again from its own answer.
  if (family != "lm") fit <- update(fit, start = replace(coef(fit), is.na(coef(fit)), 0))
  fixed <- family %in% c("binomial", "poisson", "negative_binomial")
  dispersion <- if (fixed) 1 else sum(residuals(fit, "pearson")^2) / df.residual(fit)
  errors <- function(v) unname(sqrt(pmax(diag(v), 0)))
  out <- list(formula = formula, family = family, link = link, weights = weights, used = which(used) - 1,
              errors = lapply(setNames(nm = c("HC0", "HC1", "HC2", "HC3")), function(type) errors(vcovHC(fit, type))),
              one_way = errors(vcovCL(fit, rows$firm)), two_way = unname(diag(vcovCL(fit, rows[c("firm", "year")], multi0 = FALSE))))
  first <- function(values) unname(values[1:5])
  out$influence <- list(leverage = first(hatvalues(fit)))
  if (family != "negative_binomial") {
    out$influence <- c(out$influence, lapply(list(cooks_distance = cooks.distance(fit), standardized = rstandard(fit), studentized = rstudent(fit)), first))
    if (length(labels(terms(fit)))) {
      test <- if (fixed) "Chisq" else "F"
      sequential <- if (family == "lm") head(anova(fit), -1) else anova(fit, test = test)[-1, ]
      out$anova <- na.omit(sequential[[ncol(sequential)]])
      dropped <- suppressWarnings(drop1(fit, test = test))
      out$drop1 <- na.omit(dropped[[ncol(dropped)]])
    }
  }
  out$mean_error <- first(if (family == "lm") predict(fit, se.fit = TRUE)$se.fit else predict(fit, type = "response", se.fit = TRUE, dispersion = dispersion)$se.fit)
  if (family == "lm") out$prediction <- first(suppressWarnings(predict(fit, interval = "prediction", weights = rows$prior))[, "upr"])
  if (!anyNA(coef(fit)) && length(labels(terms(fit))) > 1) out$vif <- unname(as.matrix(suppressWarnings(suppressMessages(vif(fit))))[, 1])
  if (family != "lm" && family != "negative_binomial") out$profile <- unname(matrix(suppressMessages(confint(profile(fit, del = 0.1, maxsteps = 60))), ncol = 2))
  out
}
cases <- list(
  case("y ~ x * g + z"), case("y ~ x + twice + gap + g + offset(z)", weights = "w0"), case("y ~ 0 + x + z", weights = "w"), case("y ~ 1"),
  case("yes ~ x + g", "binomial", "logit"), case("yes ~ x + gap", "binomial", "probit", "w0"),
  case("cbind(won, trials - won) ~ x + g", "binomial", "cloglog", "w"), case("cbind(won, trials - won) ~ x * z", "quasibinomial", "logit"),
  case("count ~ x + twice + g + offset(log(z))", "poisson", "log", "w0"), case("count ~ 1", "poisson", "sqrt"), case("wide ~ 0 + x + z", "quasipoisson", "log"),
  case("amount ~ x + g", "gamma", "log", "w"), case("amount ~ x + z", "gamma", "inverse"), case("amount ~ x + g", "inverse_gaussian", "log"),
  case("amount ~ x + g", "gaussian", "log", "w"), case("claim ~ x + g", "tweedie(1.5)", "log"), case("wide ~ x + g", "negative_binomial", "log"))
softmax <- multinom(class ~ x + g, d, weights = w, reltol = 1e-15, maxit = 1000, trace = FALSE)
nested <- anova(lm(y ~ x, d), lm(y ~ poly(x, 2), d), lm(y ~ poly(x, 2) + g, d))
line <- lm(y ~ x * g + z, d)
writeLines(toJSON(list(
  data = d, cases = cases, nested = nested$`Pr(>F)`[-1],
  hypothesis = linearHypothesis(line, c("x = z", "2 * gb + x:gc = 1"), white.adjust = "hc3")$`Pr(>F)`[2],
  checks = list(reset = lmtest::resettest(line)$p.value, breusch_pagan = lmtest::bptest(line)$p.value, shapiro_wilk = shapiro.test(resid(line))$p.value,
                durbin_watson = lmtest::dwtest(line, alternative = "two.sided", exact = FALSE)$p.value, bonferroni = min(1, 2 * n * pt(-max(abs(rstudent(line))), df.residual(line) - 1))),
  multinomial = list(coef = c(t(coef(softmax))), se = c(t(summary(softmax)$standard.errors)), class = as.character(predict(softmax)))
), dataframe = "columns", digits = I(8), auto_unbox = TRUE, null = "null", na = "null"), "inference.json")
