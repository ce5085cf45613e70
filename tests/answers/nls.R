# Rscript tests/answers/nls.R > tests/answers/nls.json
numbers <- function(x) paste0("[", paste(format(as.numeric(x), digits = 15), collapse = ", "), "]")
entry <- function(formula, data, weights = NULL) {
  d <- data.frame(x = data[[1]], y = data[[2]], w = if (is.null(weights)) 1 else weights)
  first <- nls(as.formula(formula), d)
  fit <- nls(as.formula(formula), d, coef(first), weights = w, control = nls.control(tol = 1e-7, maxiter = 500))
  # By refitting, since R's confint interpolates, and fails on some of these curves.
  end <- function(j, side) {
    b <- coef(fit); se <- sqrt(diag(vcov(fit)))
    squares <- function(b) sum(d$w * (d$y - eval(as.formula(formula)[[3]], c(as.list(b), d)))^2)
    rise <- function(t) {
      b <- b + side * t * vcov(fit)[, j] / se[j]
      nlminb(0 * b[-j], function(u) { b[-j] <- b[-j] + u * se[-j]; squares(b) / sigma(fit)^2 })$objective -
        df.residual(fit) - qf(0.95, 1, df.residual(fit))
    }
    b[j] + side * se[j] * uniroot(rise, c(1, 2.5), extendInt = "upX", tol = 1e-9)$root
  }
  ends <- outer(seq_along(coef(fit)), c(-1, 1), Vectorize(end))
  fields <- list(x = d$x, y = d$y, w = d$w, coef = coef(fit), se = coef(summary(fit))[, 2], low = ends[, 1],
                 high = ends[, 2], statistics = c(sigma(fit), deviance(fit), logLik(fit), AIC(fit), BIC(fit)))
  sprintf('"%s": {%s}', formula, paste0('"', names(fields), '": ', sapply(fields, numbers), collapse = ", "))
}
treated <- subset(Puromycin, state == "treated")
assay <- with(subset(DNase, Run == 1), data.frame(conc, density))
pine <- subset(Loblolly, Seed == "329")[c("age", "height")]
cat("{\n", paste(c(
  entry("y ~ SSmicmen(x, Vm, K)", treated, 1 / treated$rate),
  entry("y ~ SSlogis(log(x), Asym, xmid, scal)", assay),
  entry("y ~ SSfpl(log(x), A, B, xmid, scal)", assay),
  entry("y ~ SSgompertz(log(x), Asym, b2, b3)", assay),
  entry("y ~ SSasymp(x, Asym, R0, lrc)", pine),
  entry("y ~ SSasympOrig(x, Asym, lrc)", assay),
  entry("y ~ SSasympOff(x, Asym, lrc, c0)", subset(CO2, Plant == "Qn1")[c("conc", "uptake")])
), collapse = ",\n"), "\n}\n", sep = "")
