#pragma once

#include <ricci/files.hpp>
#include <ricci/profile.hpp>
