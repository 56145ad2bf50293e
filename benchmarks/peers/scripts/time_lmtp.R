# Time lmtp's TMLE of two regimes and their difference. Needs lmtp and xgboost.
#
#     Rscript time_lmtp.R DATA.csv REPEATS glm|trees|both

suppressMessages(library(lmtp))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
named <- function(pattern) grep(pattern, names(data), value = TRUE)

if ("time" %in% names(data)) {
  periods <- seq_len(max(data$time))
  for (t in periods) {
    lost <- data$status == 0 & data$time < t
    data[[paste0("C", t)]] <- as.integer(!lost)
    data[[paste0("Y", t)]] <- ifelse(lost, NA, as.integer(data$status == 1 & data$time <= t))
  }
  # lmtp gives one time in a call; only the last is asked for.
  roles <- list(
    trt = "A", outcome = paste0("Y", periods), cens = paste0("C", periods),
    outcome_type = "survival"
  )
} else {
  later <- lapply(sub("A", "", named("^A")), function(t) named(paste0("^L._", t, "$")))
  roles <- list(trt = named("^A"), outcome = "Y", time_vary = later, outcome_type = "binomial")
}

SL.trees <- function(...) {
  SuperLearner::SL.xgboost(..., ntrees = 100, max_depth = 3, minobspernode = 5)
}
learner <- list(glm = "SL.glm", trees = "SL.trees", both = c("SL.glm", "SL.trees"))[[arguments[3]]]
# Even one learner goes through SuperLearner's own cross-validation, so that gets the fewest folds.
method <- list(
  baseline = named("^W"), mtp = FALSE, folds = if (arguments[3] == "glm") 1 else 5,
  learners_outcome = learner, learners_trt = learner,
  control = lmtp_control(.learners_outcome_folds = 2, .learners_trt_folds = 2, .discrete = FALSE)
)
work <- function() {
  fits <- lapply(
    list(static_binary_off, static_binary_on),
    function(shift) do.call(lmtp_tmle, c(list(data, shift = shift), roles, method))
  )
  lmtp_contrast(fits[[2]], ref = fits[[1]])
}
seconds <- replicate(as.integer(arguments[2]), sum(system.time(suppressWarnings(work()))[1:2]))
cat(median(seconds), "\n")
