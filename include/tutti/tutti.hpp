// Tutti's C++20 API.
//
//   tutti::Communicator world = tutti::init();
//   std::vector<float> gradients = ...;
//   world.all_reduce(gradients, gradients, tutti::Op::avg);
//   tutti::Request request = world.async().broadcast(gradients, 0);
//   request.wait();
#pragma once

#include <tutti/calls.hpp>
#include <tutti/communicator.hpp>
#include <tutti/compression.hpp>
#include <tutti/device.hpp>
#include <tutti/errors.hpp>
#include <tutti/init.hpp>
#include <tutti/ledger.hpp>
#include <tutti/types.hpp>
