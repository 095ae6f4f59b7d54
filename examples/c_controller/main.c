/* The quadruped squats for four seconds under a 1 kHz whole-body controller: see export.py. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "robot_step.h"
#include "whole_body_torque.h"

enum { NQ = 18, NV = 17, JOINTS = 11, STEPS = 4000 };

int main(void) {
  const double step = 1e-3, depth = 0.02, rate = 6.0;
  double q[NQ] = {0, 0, 0, 0, 0, 0, 1}, v[NV] = {0}, worst = 0;
  const clock_t start = clock();

  for (int k = 0; k < STEPS; ++k) {
    const double phase = rate * step * k;
    const double height[3] = {depth * (cos(phase) - 1), -depth * rate * sin(phase),
                              -depth * rate * rate * cos(phase)};
    const double error = fabs(q[2] - height[0]);
    double torque[JOINTS], next_q[NQ], next_v[NV];

    worst = error <= worst ? worst : error;
    whole_body_torque(q, v, height, torque);
    robot_step(q, v, torque, next_q, next_v);
    memcpy(q, next_q, sizeof q);
    memcpy(v, next_v, sizeof v);
  }
  printf("The height is tracked to %.3f mm.\n", 1e3 * worst);
  printf("The controller and the robot take %.1f us a step.\n",
         1e6 * (double)(clock() - start) / CLOCKS_PER_SEC / STEPS);
  return 0;
}
