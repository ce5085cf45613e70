# Writes stepwise.json: a small data set, and the paths that R's step takes on it. Run from this folder with Rscript.
library(jsonlite)
set.seed(3)
n <- 80
d <- data.frame(a = rnorm(n), b = rnorm(n), c = rnorm(n), e = rnorm(n), t = runif(n, 1, 3))
d <- round(within(d, proxy <- a + b + rnorm(n, 0, 0.6)), 2)
d <- within(d, {
  g <- sample(c("p", "q", "r"), n, TRUE); h <- sample(c("u", "v"), n, TRUE); w <- sample(3, n, TRUE)
  y <- round(a + b + 0.25 * c + 0.8 * a * (g == "q") + rnorm(n), 2); plain <- round(a + b + rnorm(n, 0, 0.4), 2)
  yes <- rbinom(n, 1, plogis(a - c)); count <- rpois(n, t * exp(0.4 * b + 0.5 * (h == "v")))
  amount <- round(rgamma(n, 5, 5 / exp(0.3 * a)), 3); gap <- replace(e, c(2, 9, 30, 31, 55), NA); twice <- 2 * a
})
case <- function(formula, family = "lm", direction = "both", criterion = "aic", keep = NULL, start = NULL, weights = NULL) {
  rows <- d[complete.cases(d[all.vars(as.formula(formula))]), ]
  rows$prior <- if (is.null(weights)) 1 else rows[[weights]]
  upper <- as.formula(formula)
  with_terms <- function(text) update(upper, paste(". ~", if (is.null(text)) "1" else text))
  first <- if (!is.null(start)) with_terms(start) else if (direction == "forward") with_terms(keep) else upper
  law <- switch(family, gamma = Gamma("log"), lm = NULL, get(family)())
  fit <- if (is.null(law)) lm(first, rows, weights = prior) else glm(first, law, rows, weights = prior, epsilon = 1e-13)
  k <- if (criterion == "aic") 2 else log(nrow(rows))
  found <- step(fit, list(lower = with_terms(keep), upper = upper), direction = direction, k = k, trace = 0)
  list(formula = formula, family = family, weights = weights,
       options = list(direction = direction, criterion = criterion, keep = keep, start = start),
       moves = I(as.character(found$anova$Step[-1])), deviances = I(found$anova$`Resid. Dev`),
       value = AIC(found, k = k), nobs = nrow(rows), fitted = sum(fitted(found)^2))
}
wide <- "y ~ (a + b + g)^2 + c + e + h"
cases <- list(
  case(wide), case(wide, direction = "backward"), case(wide, direction = "forward"), case(wide, criterion = "bic"),
  case(wide, start = "1"), case(wide, keep = "e + h"), case(wide, direction = "forward", keep = "h"),
  case(wide, weights = "w"), case("y ~ a * g * h + b"), case("plain ~ proxy + a + b + c", start = "1"),
  case("y ~ a + b + gap + h", criterion = "bic"), case("y ~ a + b + gap + h", direction = "forward"),
  case("y ~ a + twice + b + e"), case("y ~ 0 + a + b + e + g"), case("y ~ poly(a, 2) + b + log(t) + g / c"),
  case("yes ~ a * c + b + g + gap", "binomial"), case("count ~ b * h + a + g + offset(log(t))", "poisson"),
  case("amount ~ a + b + c + g", "gamma", criterion = "bic"), case("e ~ h + t", criterion = "bic")
)
write_json(list(data = as.list(d), cases = cases), "stepwise.json", auto_unbox = TRUE, digits = 12, null = "null", na = "null")
