# Time lmtp's TMLE of one additive shift. Needs lmtp, and for "learners" earth and ranger.
#
#     Rscript time_lmtp_shift.R DATA.csv REPEATS glm|learners

suppressMessages(library(lmtp))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
named <- function(pattern) grep(pattern, names(data), value = TRUE)
doses <- named("^A")
call <- list(
  data, trt = doses, outcome = "Y", baseline = named("^W"), outcome_type = "continuous",
  time_vary = if (length(doses) > 1) as.list(named("^L")), shift = function(x, a) x[[a]] + 0.5
)
if (arguments[3] == "learners") {
  library <- c("SL.mean", "SL.glm", "SL.earth", "SL.ranger")
  call <- c(call, list(
    learners_outcome = library, learners_trt = library, folds = 5,
    control = lmtp_control(.learners_outcome_folds = 5, .learners_trt_folds = 5)
  ))
}
work <- function() suppressMessages(suppressWarnings(do.call(lmtp_tmle, call)))
seconds <- replicate(as.integer(arguments[2]), sum(system.time(work())[1:2]))
cat(median(seconds), "\n")
