#include "tools/standin/mailbox.h"

#include <sys/eventfd.h>

namespace nvtap::standin {

Mailbox::Mailbox() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}

void Mailbox::Post(std::function<void()> job) {
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  eventfd_write(fd(), 1);
}

void Mailbox::RunJobs() {
  eventfd_t posted = 0;
  if (eventfd_read(fd(), &posted) != 0) return;
  std::vector<std::function<void()>> jobs;
  {
    const std::lock_guard lock(mutex_);
    jobs.swap(jobs_);
  }
  for (const std::function<void()>& job : jobs) job();
}

}  // namespace nvtap::standin
